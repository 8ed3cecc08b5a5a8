package guard

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/types"
)

const reserve = 384 * mebibyte

// holding returns a pod with these amounts, in Mi.
func holding(uid types.UID, held, growth, request int64) pod {
	return pod{uid: uid, usage: usage{held: held * mebibyte}, growth: growth * mebibyte, info: &podInfo{request: request * mebibyte}}
}

func TestChoose(t *testing.T) {
	leak, started := holding("leak-1", 900, 500, 100), holding("started-1", 300, 200, 100)
	large, within := holding("large-1", 1200, 0, 100), holding("within-1", 800, 600, 1000)
	jitter, stranger := holding("jitter-1", 300, 20, 100), holding("stranger-1", 500, 400, 0)
	stranger.info = nil
	all := []pod{within, jitter, large, started, stranger, leak, holding("0123abcd", 2000, 2000, 0)}
	for _, tc := range []struct {
		name string
		room int64
		want []string
	}{
		{"at the reserve", 384, nil},
		{"below it", 383, []string{"leak-1 908Mi", "started-1 308Mi"}},
		{"at half of it", 192, []string{
			"leak-1 908Mi", "started-1 308Mi", "jitter-1 308Mi", "stranger-1 508Mi",
			"large-1 100Mi", "leak-1 100Mi", "jitter-1 100Mi", "started-1 100Mi", "within-1 808Mi",
		}},
	} {
		var got []string
		for _, c := range choose(all, tc.room*mebibyte, reserve) {
			got = append(got, fmt.Sprint(c.uid, " ", inMi(c.limit)))
		}
		if !slices.Equal(got, tc.want) {
			t.Errorf("%s: got %q, want %q", tc.name, got, tc.want)
		}
	}
}

func TestChooseProperties(t *testing.T) {
	for seed := range uint64(5000) {
		r := rand.New(rand.NewPCG(seed, 0))
		pods := make([]pod, r.IntN(12))
		for i := range pods {
			held := r.Int64N(1000)
			p := holding(types.UID(fmt.Sprint("pod-", i)), held, r.Int64N(held+1)*r.Int64N(2), r.Int64N(1000)*r.Int64N(2))
			p.cache, p.capped, p.info.exempt = r.Int64N(100*mebibyte), r.IntN(5) == 0, r.IntN(5) == 0
			p.cut = p.capped && r.IntN(2) == 0
			switch r.IntN(8) {
			case 0:
				p.info = nil
			case 1:
				p.uid, p.info = types.UID(fmt.Sprint("static", i)), nil
			}
			pods[i] = p
		}
		room := r.Int64N(2 * reserve)
		chosen := choose(pods, room, reserve)
		fail := func(c choice, what string) {
			t.Fatalf("seed %d: with %s of room, %s %s", seed, inMi(room), c.uid, what)
		}
		for i, c := range chosen {
			switch {
			case room >= reserve:
				fail(c, "is limited above the reserve")
			case isStatic(c.uid) || (c.info != nil && c.info.exempt):
				fail(c, "is limited though it is static or critical")
			case room > reserve/2 && (c.cutsBack || c.info == nil || c.held <= c.info.request || c.growth < fastGrowth):
				fail(c, "is limited above half the reserve, though it is not a known pod that grows past its request")
			case c.cutsBack && (c.cut || c.limit < c.info.request || c.limit >= c.held):
				fail(c, "is cut twice, below its request, or for nothing")
			case !c.cutsBack && (c.capped || c.limit <= c.held || c.limit > c.held+keptCache+capSlack):
				fail(c, "is capped twice, or not just above what it holds")
			case i > 0 && c.cutsBack && !chosen[i-1].cutsBack && chosen[i-1].info != nil && chosen[i-1].held <= chosen[i-1].info.request:
				fail(c, "is cut only after a pod within its request is capped")
			}
		}
		for _, p := range pods {
			if room < reserve && p.info != nil && !p.info.exempt && !p.capped && p.held > p.info.request && p.growth >= fastGrowth &&
				(len(chosen) == 0 || chosen[0].growth < p.growth || chosen[0].cutsBack) {
				fail(choice{pod: p}, "grows most above its request, and is not first")
			}
		}
	}
}
