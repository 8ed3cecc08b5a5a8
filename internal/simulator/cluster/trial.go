package cluster

import "slices"

// Trial is a run of changes to a State that can be undone together. It is used like a database's transaction:
//
//	trial := state.Try()
//	defer trial.Undo()
//	...
//	trial.Keep()
//
// Trials may nest. What an inner one keeps is still undone with the outer one.
type Trial struct {
	// state is nil once the trial has ended.
	state *State
	start int
}

// Try starts a Trial.
func (s *State) Try() *Trial {
	s.trials++
	return &Trial{s, len(s.undos)}
}

// OnUndo records how to reverse a change that was made beside the state, such as in a plugin's cache.
func (s *State) OnUndo(undo func()) {
	if s.trials > 0 {
		s.undos = append(s.undos, undo)
	}
}

// Keep ends the trial, and leaves its changes in place.
func (t *Trial) Keep() {
	if t.state.trials--; t.state.trials == 0 {
		t.state.undos = nil
	}
	t.state = nil
}

// Undo ends the trial and reverses its changes. After Keep or another Undo, it does nothing.
func (t *Trial) Undo() {
	s := t.state
	if s == nil {
		return
	}
	for _, undo := range slices.Backward(s.undos[t.start:]) {
		undo()
	}
	s.undos = slices.Delete(s.undos, t.start, len(s.undos))
	t.Keep()
}
