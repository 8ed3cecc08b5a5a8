package sandbox

import (
	"flag"
	"io"
	"sync"

	ctrllog "sigs.k8s.io/controller-runtime/pkg/log"

	utilruntime "k8s.io/apimachinery/pkg/util/runtime"
	"k8s.io/klog/v2"
)

// logs hands the process's log to the Options.Log of each running sandbox.
var logs logFanOut

type logFanOut struct {
	capture sync.Once
	mu      sync.Mutex
	writers map[*io.Writer]struct{}
}

// add copies the log to w, which may be nil, until remove is called.
func (l *logFanOut) add(w io.Writer) (remove func() error) {
	l.capture.Do(func() {
		l.writers = map[*io.Writer]struct{}{}
		// A fatal error ends the process, so it still goes to standard error.
		flags := flag.NewFlagSet("klog", flag.ContinueOnError)
		klog.InitFlags(flags)
		utilruntime.Must(flags.Parse([]string{"-logtostderr=false", "-one_output", "-stderrthreshold=FATAL"}))
		klog.SetOutput(l)
		ctrllog.SetLogger(klog.Background())
	})
	l.mu.Lock()
	defer l.mu.Unlock()
	if w != nil {
		l.writers[&w] = struct{}{}
	}
	return func() error {
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.writers, &w)
		return nil
	}
}

func (l *logFanOut) Write(line []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for w := range l.writers {
		_, _ = (*w).Write(line) // A full disk must not stop the cluster.
	}
	return len(line), nil
}
