package bench

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"
)

// process is a running scheduler.
type process struct {
	cmd    *exec.Cmd
	lease  string
	output bytes.Buffer
	// exited is closed once the process has ended, after which output may be read.
	exited chan struct{}
}

// usage is what a process cost over its whole life.
type usage struct {
	cpu        time.Duration
	peakMemory int64
}

func startProcess(cmd *exec.Cmd, lease string) (*process, error) {
	p := &process{cmd: cmd, lease: lease, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // It is killed in the end, and an earlier exit is reported with its output.
		close(p.exited)
	}()
	return p, nil
}

// stop ends the process. It may be called again.
func (p *process) stop() usage {
	peak, known := peakMemory(p.cmd.Process.Pid)
	_ = p.cmd.Process.Kill() // It may have ended already.
	<-p.exited
	state := p.cmd.ProcessState
	if rusage, ok := state.SysUsage().(*syscall.Rusage); ok && !known {
		peak = rusage.Maxrss // macOS gives bytes.
	}
	return usage{cpu: state.UserTime() + state.SystemTime(), peakMemory: peak}
}

// peakMemory asks /proc, because on Linux a child's rusage starts from its parent's peak, and the parent is an API server.
func peakMemory(pid int) (int64, bool) {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if err != nil {
		return 0, false
	}
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kibibytes int64
	_, err = fmt.Sscan(rest, &kibibytes)
	return kibibytes << 10, err == nil
}

// failure ends the process, and returns an error with its last words.
func (p *process) failure(what string) error {
	const shown = 5
	p.stop()
	lines := strings.Split(strings.TrimSpace(p.output.String()), "\n")
	return fmt.Errorf("%s; its log ends:\n%s", what, strings.Join(lines[max(len(lines)-shown, 0):], "\n"))
}
