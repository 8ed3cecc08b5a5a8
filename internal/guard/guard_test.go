package guard

import (
	"context"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/go-logr/logr"
	"golang.org/x/sys/unix"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"berth.dev/berth/test/expect"
)

const ownUID = "0a-0b"

// machine is a node of plain files, which the test changes as a kernel would. Amounts are in Mi.
type machine struct {
	*Guard
	t        *testing.T
	dir      string
	kubepods string
	now      time.Time
}

func write(t *testing.T, path, content string) {
	expect.Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	expect.Must(t, os.WriteFile(path, []byte(content), 0o644))
}

func hold(t *testing.T, dir string, held int64) {
	write(t, dir+"/memory.current", fmt.Sprintln(held*mebibyte))
	write(t, dir+"/memory.stat", "inactive_file 0\nactive_file 0\nslab_reclaimable 0\n")
	if _, err := os.Stat(dir + "/memory.max"); err != nil {
		write(t, dir+"/memory.max", "max\n")
	}
}

func tempDir(t *testing.T) string {
	dir := t.TempDir()
	if err := unix.Setxattr(dir, capAttribute, []byte("0"), 0); err != nil {
		t.Skip("the temporary directory takes no extended attributes:", err)
	}
	return dir
}

func newMachine(t *testing.T, room int64) *machine {
	dir := tempDir(t)
	m := &machine{t: t, dir: dir, kubepods: dir + "/kubepods", now: time.Unix(1000, 0)}
	write(t, dir+"/cgroup.controllers", "memory")
	hold(t, m.kubepods, 0)
	hold(t, m.cgroup(ownUID).dir, 10)
	m.setRoom(room)
	node, err := FindNode(dir+"/meminfo", dir, ownUID)
	expect.Must(t, err)
	m.Guard = New(node, reserve, &API{store: cache.NewStore(cache.MetaNamespaceKeyFunc), events: make(chan capEvent, maxWaitingEvents)})
	return m
}

func (m *machine) cgroup(uid types.UID) cgroup {
	return cgroup{m.kubepods + "/burstable/pod" + string(uid), cgroupV2}
}

func (m *machine) setRoom(room int64) {
	write(m.t, m.dir+"/meminfo", fmt.Sprintf("MemTotal:        3145728 kB\nMemAvailable:     %d kB\n", room<<10))
}

// run has a pod that requests 100Mi hold this much.
func (m *machine) run(uid types.UID, held int64) {
	hold(m.t, m.cgroup(uid).dir, held)
	expect.Must(m.t, m.api.store.Add(&podInfo{ObjectMeta: metav1.ObjectMeta{Name: string(uid)}, cgroupUID: uid, request: 100 * mebibyte}))
}

// after has the guard look, some time later, at a node with this much room.
func (m *machine) after(wait time.Duration, room int64) {
	m.t.Helper()
	m.now = m.now.Add(wait)
	m.setRoom(room)
	expect.Must(m.t, m.look(logr.Discard(), m.now))
}

// wantLimit takes 0 for none.
func (m *machine) wantLimit(uid types.UID, want int64) {
	m.t.Helper()
	got, err := m.cgroup(uid).limit()
	expect.Must(m.t, err)
	if got == math.MaxInt64 {
		got = 0
	}
	if got != want*mebibyte {
		m.t.Errorf("%s has the limit %s, want %dMi", uid, inMi(got), want)
	}
}

func TestALeakIsCappedAndLifted(t *testing.T) {
	m := newMachine(t, 1500)
	m.run("steady-1", 900)
	m.after(0, 1500)
	m.run("leak-1", 1000)
	m.run("second-1", 200)
	m.after(time.Second, 400)
	m.wantLimit("leak-1", 0)
	m.after(lookInterval, 300)
	m.wantLimit("leak-1", 1008)
	m.after(lookInterval, 285)
	m.wantLimit("second-1", 0)
	m.after(lookInterval, 284)
	m.wantLimit("second-1", 208)
	m.wantLimit("steady-1", 0)
	if len(m.api.events) != 2 {
		t.Errorf("two caps gave %d events", len(m.api.events))
	}

	m.after(lookInterval, 511)
	m.wantLimit("leak-1", 1008)
	m.after(lookInterval, 512)
	m.wantLimit("leak-1", 0)
	m.wantLimit("second-1", 0)
}

func TestALeakThatRestartsAtOnceIsStillGrowing(t *testing.T) {
	m := newMachine(t, 1500)
	m.after(0, 1500)
	m.run("leak-1", 1000)
	m.after(time.Second, 300)
	m.after(samplePeriod, 300)
	m.after(samplePeriod, 300)
	m.run("leak-1", 1)
	m.after(lookInterval, 1300)
	m.run("leak-1", 1000)
	m.after(time.Second, 300)
	m.wantLimit("leak-1", 1008)
}

func TestASmallMasterNearItsReserveIsLeftAlone(t *testing.T) {
	for _, usual := range []int64{390, 300, 210} {
		m := newMachine(t, usual)
		for i := range int64(200) {
			swing := i % 4 * 5
			m.run("app-1", 400+swing)
			m.run("app-2", 300+swing)
			m.after(time.Second, usual+15-2*swing)
		}
		if len(m.api.events) > 0 {
			t.Errorf("with about %dMi of room, a pod was capped: %+v", usual, <-m.api.events)
		}
	}
}

func TestACapEndsOnceTheMasterIsCalm(t *testing.T) {
	m := newMachine(t, 500)
	m.after(0, 500)
	m.run("app-1", 200)
	m.after(time.Second, 370)
	m.after(calmPeriod-time.Second, 400)
	m.wantLimit("app-1", 208)
	m.after(time.Second, 400)
	m.wantLimit("app-1", 0)
}

func TestASlowLeakIsCutBackAtHalfTheReserve(t *testing.T) {
	m := newMachine(t, 400)
	m.run("steady-1", 150)
	for room := int64(400); len(m.api.events) == 0 && room > 0; room-- {
		m.run("slow-1", 700-room)
		m.after(10*time.Second, room)
	}
	if e := <-m.api.events; e.uid != "slow-1" || e.room > reserve/2 || e.room < reserve/2-step {
		t.Errorf("%s was limited with %s of room", e.uid, inMi(e.room))
	}
	m.wantLimit("slow-1", 100)
	m.wantLimit("steady-1", 0)
}

func TestAPodsOwnLimitIsKept(t *testing.T) {
	m := newMachine(t, 1500)
	m.after(0, 1500)
	for uid, limit := range map[types.UID]int64{"tight-1": 1004, "loose-1": 2000, "resized-1": 2000} {
		m.run(uid, 1000)
		expect.Must(t, m.cgroup(uid).setLimit(limit*mebibyte))
	}
	m.after(time.Second, 300)
	m.after(lookInterval, 250)
	m.wantLimit("tight-1", 1004)
	m.wantLimit("loose-1", 1008)
	m.wantLimit("resized-1", 1008)
	expect.Must(t, m.cgroup("resized-1").setLimit(1500*mebibyte))

	// A guard that starts after this one was killed knows only what the cgroups say.
	stopped, stop := context.WithCancel(t.Context())
	stop()
	expect.Must(t, New(m.node, reserve, m.api).Run(stopped))
	m.wantLimit("tight-1", 1004)
	m.wantLimit("loose-1", 2000)
	m.wantLimit("resized-1", 1500)
}

func TestRoomIsTheLeastUnderAnyBound(t *testing.T) {
	m := newMachine(t, 9000)
	room := func() int64 {
		bounds, err := m.node.bounds(m.node.kubepods.pods())
		expect.Must(t, err)
		got, err := m.node.room(bounds, math.MaxInt64)
		expect.Must(t, err)
		return got / mebibyte
	}
	hold(t, m.kubepods, 1900)
	write(t, m.kubepods+"/memory.max", fmt.Sprint(2000*mebibyte))
	if got := room(); got != 9000 {
		t.Errorf("with the control plane outside pods, room is %dMi", got)
	}
	hold(t, m.dir, 2900)
	write(t, m.dir+"/memory.max", fmt.Sprint(3000*mebibyte))
	write(t, m.dir+"/memory.stat", fmt.Sprintf("inactive_file %d\nactive_file %d\nslab_reclaimable 0\n", 200*mebibyte, 300*mebibyte))
	if got := room(); got != 600 {
		t.Errorf("in a container, room is %dMi", got)
	}
	hold(t, m.cgroup("0123abcd").dir, 500)
	if got := room(); got != 100 {
		t.Errorf("with a static pod, room is %dMi", got)
	}
}

func TestFindNode(t *testing.T) {
	for own, want := range map[string]string{
		"kubepods/burstable/pod0a-0b":         "kubepods",
		"kubepods/pod0a-0b":                   "kubepods",
		"kubelet/kubepods/burstable/pod0a-0b": "kubelet/kubepods",
		"kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod0a_0b.slice":                                     "kubepods.slice",
		"kubepods.slice/kubepods-pod0a_0b.slice":                                                                          "kubepods.slice",
		"kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-burstable.slice/kubelet-kubepods-burstable-pod0a_0b.slice": "kubelet.slice/kubelet-kubepods.slice",
	} {
		dir := tempDir(t)
		write(t, filepath.Join(dir, "memory", own, "memory.limit_in_bytes"), "9223372036854771712\n")
		write(t, filepath.Join(dir, "memory/other/kubepods/pod0c-0d/memory.limit_in_bytes"), "9223372036854771712\n")
		if node, err := FindNode("", dir, ownUID); err != nil || node.kubepods.dir != filepath.Join(dir, "memory", want) {
			t.Errorf("%s: got %+v, %v", own, node, err)
		}
	}

	dir := tempDir(t)
	if _, err := FindNode("", dir, ownUID); err == nil || !strings.Contains(err.Error(), "has no cgroup for pod") {
		t.Errorf("with no cgroup: %v", err)
	}
	expect.Must(t, os.MkdirAll(dir+"/memory/kubepods/pod0a-0b/memory.limit_in_bytes", 0o755))
	if _, err := FindNode("", dir, ownUID); err == nil || !strings.Contains(err.Error(), "can't set a memory limit") {
		t.Errorf("with no limit to write: %v", err)
	}
}

func TestReserve(t *testing.T) {
	m := newMachine(t, 1000)
	if got, err := m.node.Reserve(0); got != 384*mebibyte || err != nil {
		t.Errorf("on 3Gi: %s, %v", inMi(got), err)
	}
	write(t, m.dir+"/memory.max", fmt.Sprint(1024*mebibyte))
	if got, err := m.node.Reserve(0); got != 128*mebibyte || err != nil {
		t.Errorf("in a container of 1Gi: %s, %v", inMi(got), err)
	}
	if _, err := m.node.Reserve(600 * mebibyte); err == nil {
		t.Error("a reserve of more than half was accepted")
	}
}
