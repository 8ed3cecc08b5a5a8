// Package guard keeps the pods of a control-plane node from taking the memory that its API server needs. While the node
// is short, it limits the cgroup of the pod that is growing. It changes no pod's spec, and decides with no API call.
package guard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
)

const (
	lookInterval = 50 * time.Millisecond
	// samplePeriod is how often every pod is read. Growth is measured over this period and the one before.
	samplePeriod = 5 * time.Second
	// step is how far room must fall for each further cap.
	step = 16 * mebibyte
	// Caps are lifted when room is liftMargin above the reserve, or has been above it for calmPeriod.
	liftMargin = 128 * mebibyte
	calmPeriod = time.Minute
)

// Guard watches one node.
type Guard struct {
	node    *Node
	reserve int64
	api     *API

	// bounds is read once in each sample period, since limits seldom change and every read costs an idle guard.
	bounds []bound
	// lows holds the least that each pod has held in the last sample period and in this one. A new pod has held nothing.
	lows    [2]map[types.UID]int64
	sampled time.Time
	// peak is the most room there has been since the guard last looked for a pod to cap. So a node whose room is low
	// but steady is left alone.
	peak      int64
	lastShort time.Time
	// caps holds the pods that have been capped since the last lift, and whether each has been cut back.
	caps map[types.UID]bool
}

// New returns a guard that acts when the node has less room than reserve, in bytes.
func New(node *Node, reserve int64, api *API) *Guard {
	return &Guard{node: node, reserve: reserve, api: api, caps: map[types.UID]bool{}}
}

// Run guards the node until ctx ends or a limit can't be set. It lifts every cap when it starts and when it ends.
func (g *Guard) Run(ctx context.Context) (err error) {
	logger := klog.FromContext(ctx)
	defer func() { err = errors.Join(err, g.liftAll(logger)) }()
	if err := g.liftAll(logger); err != nil {
		return err
	}
	logger.Info("Guarding the node", "reserve", inMi(g.reserve), "cgroup", g.node.kubepods.dir)
	for ticks := time.Tick(lookInterval); ; {
		if err := g.look(logger, time.Now()); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-ticks:
		}
	}
}

func (g *Guard) look(logger klog.Logger, now time.Time) error {
	if now.Sub(g.sampled) >= samplePeriod {
		if err := g.startPeriod(now); err != nil {
			return fmt.Errorf("reading the node's memory limits: %w", err)
		}
	}
	room, err := g.node.room(g.bounds, g.reserve+liftMargin)
	if err != nil {
		return fmt.Errorf("reading the node's memory: %w", err)
	}
	g.peak = max(g.peak, room)
	if room < g.reserve {
		g.lastShort = now
		if g.peak-room >= step {
			return g.capPods(logger, room)
		}
	} else if len(g.caps) > 0 && (room >= g.reserve+liftMargin || now.Sub(g.lastShort) >= calmPeriod) {
		// A pod that was killed holds little now, and its next run must count as growth from there.
		g.sample(g.node.kubepods.pods())
		return g.liftAll(logger)
	}
	return nil
}

func (g *Guard) startPeriod(now time.Time) (err error) {
	cgroups, lows := g.node.kubepods.pods(), map[types.UID]int64{}
	for _, p := range g.sample(cgroups) {
		lows[p.uid] = p.held
	}
	if g.sampled.IsZero() {
		g.lows[1] = lows
	}
	g.lows, g.sampled = [2]map[types.UID]int64{g.lows[1], lows}, now
	g.bounds, err = g.node.bounds(cgroups)
	return err
}

// sample reads the pods' memory, and leaves out those that have just gone.
func (g *Guard) sample(cgroups map[types.UID]cgroup) []pod {
	pods := make([]pod, 0, len(cgroups))
	for uid, c := range cgroups {
		used, err := c.usage()
		if err != nil {
			continue
		}
		if used.held < g.lows[1][uid] {
			g.lows[1][uid] = used.held
		}
		pods = append(pods, pod{uid: uid, usage: used, growth: used.held - min(g.lows[0][uid], g.lows[1][uid])})
	}
	return pods
}

// capPods sets one cap, or one for each step that room has fallen if there are caps already.
func (g *Guard) capPods(logger klog.Logger, room int64) error {
	cgroups, infos := g.node.kubepods.pods(), g.api.pods()
	pods := g.sample(cgroups)
	for i := range pods {
		p := &pods[i]
		p.info, p.cut = infos[p.uid], g.caps[p.uid]
		_, p.capped, _ = cgroups[p.uid].ownLimit() // A cgroup that has gone has no cap.
	}
	due := int64(1)
	if len(g.caps) > 0 {
		due = max((min(g.peak, g.reserve)-room)/step, 1)
	}
	for _, c := range choose(pods, room, g.reserve) {
		if due == 0 {
			break
		}
		err := cgroups[c.uid].cap(c.limit)
		// cgroup v1 refuses a limit below what a pod holds: that of a cut, or of a cap that the pod has outrun.
		for tries := 0; errors.Is(err, unix.EBUSY) && tries < 3; tries++ {
			if c.usage, err = cgroups[c.uid].usage(); err == nil {
				c.limit = c.capJustAbove() + int64(tries)*step
				err = cgroups[c.uid].cap(c.limit)
			}
		}
		switch {
		case errors.Is(err, errOwnLimitIsLower), errors.Is(err, unix.EBUSY), isGone(err):
			continue
		case err != nil:
			return fmt.Errorf("can't set a memory limit: %w", err)
		}
		g.caps[c.uid] = g.caps[c.uid] || c.cutsBack
		// A cut that ended as a cap frees nothing, so the next pod follows at once.
		if !c.cutsBack || c.limit < c.held {
			due--
		}
		logger.Info("Capped a pod", "pod", c.info.name(), "uid", c.uid, "limit", inMi(c.limit), "held", inMi(c.held), "growth", inMi(c.growth), "room", inMi(room))
		g.api.announce(c, room)
	}
	g.peak = room
	return nil
}

func (g *Guard) liftAll(logger klog.Logger) error {
	var errs []error
	for uid, c := range g.node.kubepods.pods() {
		if lifted, err := c.lift(); err != nil && !isGone(err) {
			errs = append(errs, fmt.Errorf("lifting a cap: %w", err))
		} else if lifted {
			logger.Info("Lifted a cap", "uid", uid)
		}
	}
	clear(g.caps)
	return errors.Join(errs...)
}

// isGone reports whether an error is that of a cgroup that was removed before or after its file was opened.
func isGone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENODEV) }

func inMi(bytes int64) string { return fmt.Sprintf("%dMi", bytes/mebibyte) }
