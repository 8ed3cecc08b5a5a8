package bench

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// process is a running scheduler or API server.
type process struct {
	cmd    *exec.Cmd
	lease  string
	output bytes.Buffer
	// exited is done once the process has ended, after which output may be read.
	exited context.Context
}

// usage is what a process cost over its whole life.
type usage struct {
	cpu        time.Duration
	peakMemory int64
}

func startProcess(cmd *exec.Cmd, lease string) (*process, error) {
	exited, markExited := context.WithCancel(context.Background())
	p := &process{cmd: cmd, lease: lease, exited: exited}
	cmd.Stdout, cmd.Stderr = &p.output, &p.output
	if err := cmd.Start(); err != nil {
		markExited()
		return nil, err
	}
	go func() {
		_ = cmd.Wait() // It is killed in the end, and an earlier exit is reported with its output.
		markExited()
	}()
	return p, nil
}

// stop ends the process. It may be called again.
func (p *process) stop() usage {
	var status procfs.ProcStatus
	if proc, err := procfs.NewProc(p.cmd.Process.Pid); err == nil {
		status, _ = proc.NewStatus() // The process may have ended already.
	}
	_ = p.cmd.Process.Kill() // Likewise.
	<-p.exited.Done()
	state := p.cmd.ProcessState
	// On Linux a child's rusage starts from its parent's peak, and the parent is an API server. macOS has no /proc.
	peak := cmp.Or(int64(status.VmHWM), state.SysUsage().(*syscall.Rusage).Maxrss)
	return usage{cpu: state.UserTime() + state.SystemTime(), peakMemory: peak}
}

// failure ends the process, and returns an error with the end of its log.
func (p *process) failure(what string) error {
	const shown = 5
	p.stop()
	lines := strings.Split(strings.TrimSpace(p.output.String()), "\n")
	return fmt.Errorf("%s; its log ends:\n%s", what, strings.Join(lines[max(len(lines)-shown, 0):], "\n"))
}
