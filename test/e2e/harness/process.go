package harness

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"berth.dev/berth/test/expect"
)

const logTail = 40

// Process is a running program. It is killed when the test ends, and the end of its log is shown if the test failed.
type Process struct {
	cmd     *exec.Cmd
	logPath string
	done    chan struct{}
}

// Spawn starts a program with env as its whole environment.
func Spawn(t testing.TB, program string, env []string, args ...string) *Process {
	t.Helper()
	dir := t.TempDir()
	p := &Process{cmd: exec.Command(program, args...), logPath: filepath.Join(dir, "log"), done: make(chan struct{})}
	log, err := os.Create(p.logPath)
	expect.Must(t, err)
	p.cmd.Dir, p.cmd.Env = dir, append([]string{"HOME=" + dir}, env...)
	p.cmd.Stdout, p.cmd.Stderr = log, log
	dieWithParent(p.cmd)
	expect.Must(t, p.cmd.Start())
	expect.Must(t, log.Close())
	go func() {
		_ = p.cmd.Wait() // Exited reports the outcome.
		close(p.done)
	}()
	t.Cleanup(func() {
		p.Kill()
		if t.Failed() {
			lines := strings.Split(p.Log(), "\n")
			t.Logf("the log of %s ends:\n%s", filepath.Base(program), strings.Join(lines[max(0, len(lines)-logTail):], "\n"))
		}
	})
	return p
}

// Log returns all that the program has printed.
func (p *Process) Log() string {
	log, err := os.ReadFile(p.logPath)
	if err != nil {
		return err.Error()
	}
	return string(log)
}

// Logged returns an error unless the log has a line with every one of the texts.
func (p *Process) Logged(texts ...string) error {
lines:
	for line := range strings.Lines(p.Log()) {
		for _, text := range texts {
			if !strings.Contains(line, text) {
				continue lines
			}
		}
		return nil
	}
	return fmt.Errorf("no line of the log has %q", texts)
}

// CheckNothingForbidden fails the test for each line of the log that tells of a refused request.
func (p *Process) CheckNothingForbidden(t testing.TB) {
	t.Helper()
	for line := range strings.Lines(p.Log()) {
		if strings.Contains(strings.ToLower(line), "forbidden") {
			t.Errorf("a request was refused: %s", line)
		}
	}
}

// Exited reports whether the program has ended, and with what code. It is -1 after a kill.
func (p *Process) Exited() (code int, exited bool) {
	select {
	case <-p.done:
		return p.cmd.ProcessState.ExitCode(), true
	default:
		return 0, false
	}
}

// Kill ends the program with SIGKILL.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill() // It may have ended already.
	<-p.done
}

// Stop sends SIGTERM, as a kubelet would, and returns the exit code.
func (p *Process) Stop(t testing.TB) int {
	t.Helper()
	expect.Must(t, p.cmd.Process.Signal(syscall.SIGTERM))
	return p.Wait(t)
}

// Wait returns the program's exit code once it has ended.
func (p *Process) Wait(t testing.TB) (code int) {
	t.Helper()
	expect.Eventually(t, func() error {
		var exited bool
		code, exited = p.Exited()
		if !exited {
			return fmt.Errorf("%s is still running", p.cmd.Path)
		}
		return nil
	})
	return code
}

// FreePort returns a port of 127.0.0.1 that nothing listens on.
func FreePort(t testing.TB) string {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	expect.Must(t, err)
	expect.Must(t, listener.Close())
	return strconv.Itoa(listener.Addr().(*net.TCPAddr).Port)
}

// Signal sends the process a signal.
func (p *Process) Signal(t testing.TB, signal os.Signal) {
	t.Helper()
	expect.Must(t, p.cmd.Process.Signal(signal))
}
