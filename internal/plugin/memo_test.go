package plugin

import (
	"fmt"
	"testing"
)

func TestCache(t *testing.T) {
	var cache Memo[*int, int]
	calls := 0
	double := func(n *int) int { calls++; return 2 * *n }
	expect := func(input *int, want, wantCalls int) {
		t.Helper()
		if got := cache.Get("a", input, double); got != want || calls != wantCalls {
			t.Fatalf("got %d after %d calls, want %d after %d", got, calls, want, wantCalls)
		}
	}
	first, second := new(1), new(2)
	expect(first, 2, 1)
	expect(first, 2, 1)
	expect(second, 4, 2)

	for i := range 100 {
		cache.Get(fmt.Sprint(i), first, func(*int) int { return 0 })
	}
	cache.Trim(100)
	expect(second, 4, 2)
	cache.Trim(1)
	expect(second, 4, 3)
}
