package simulator

import "slices"

// journal holds the Undo of each change that is made during a trial.
type journal struct {
	undos     []Undo
	recording bool
}

func (j *journal) record(undo Undo) {
	if j.recording {
		j.undos = append(j.undos, undo)
	}
}

// Trial returns an Undo of every change that is made from now until it is called. Trials may nest.
func (s *Scheduler) Trial() Undo {
	j := &s.journal
	start, nested := len(j.undos), j.recording
	j.recording = true
	return func() {
		j.recording = false
		for _, undo := range slices.Backward(j.undos[start:]) {
			undo()
		}
		j.undos, j.recording = slices.Delete(j.undos, start, len(j.undos)), nested
	}
}
