// Package expect holds the two checks that all of the tests share.
package expect

import (
	"testing"
	"time"
)

// Must fails the test if there is an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// timeout is enough for a busy host, and stops short of the scheduler's five-minute retry of every pod.
const timeout = 4 * time.Minute

// Eventually calls check until it returns nil, or fails the test with its last error. It slows down as it waits, since
// a check may list a thousand pods. It works in a cleanup too.
func Eventually(t testing.TB, check func() error) {
	t.Helper()
	start := time.Now()
	for err := check(); err != nil; err = check() {
		waited := time.Since(start)
		if waited > timeout {
			t.Fatalf("gave up waiting: %v", err)
		}
		time.Sleep(min(20*time.Millisecond+waited/10, 500*time.Millisecond))
	}
}
