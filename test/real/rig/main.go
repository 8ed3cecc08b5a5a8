//go:build linux

// Rig does the parts of the real-node suite that need a process of their own: it isolates the tests from the host,
// is the init of each node, and is the program of every test pod.
package main

import (
	"fmt"
	"os"
	"runtime"
)

const usage = `usage: rig COMMAND
  isolate PROGRAM [ARG...]    run a program in namespaces of its own, then remove all that it made
  check                       under isolate: fail, with the cause, if this host can't run nodes
  node ROOT BYTES PROGRAM...  under isolate: be the init of a node with that much memory
  enter PID PROGRAM [ARG...]  run a program in the node whose init is PID
  idle [DURATION]             do nothing
  serve ADDRESS               answer HTTP requests, after a slow start
  hog MIB_PER_SECOND MIB      take memory, and then hold it
  fill FILE MIB               write a file at 100 MiB a second unless it exists, and then do nothing`

// Namespaces belong to a thread, and /proc/PID/ns shows the first thread's.
func init() { runtime.LockOSThread() }

func main() {
	if err := run(os.Args[1:]); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}

func run(args []string) error {
	is := func(command string, leastArgs int) bool { return len(args) > leastArgs && args[0] == command }
	switch {
	case is("isolate", 1):
		return isolate(args[1:])
	case is("keep", 1):
		return keep(args[1:])
	case is("confine", 1):
		return confine(args[1:])
	case is("check", 0):
		return check()
	case is("node", 2):
		return node(args[1], args[2], args[3:])
	case is("enter", 2):
		return enter(args[1], args[2:])
	case is("idle", 0):
		return idle(args[1:])
	case is("serve", 1):
		return serve(args[1])
	case is("hog", 2):
		return hog(args[1], args[2])
	case is("fill", 2):
		return fill(args[1], args[2])
	}
	return fmt.Errorf("got %q\n%s", args, usage)
}
