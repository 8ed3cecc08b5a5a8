//go:build linux

package harness

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/vishvananda/netlink"

	"berth.dev/berth/test/chart"
	"berth.dev/berth/test/expect"
)

// vmVariable names the directory that hack/vm-tools.sh fills.
const vmVariable = "BERTH_VM_TOOLS"

// StartVM adds a node with a control-plane label, 1.5 GiB and cgroup v2, whatever the host has. It is a virtual machine
// under software emulation, so Run and Signal don't reach it.
func (c *Cluster) StartVM(t testing.TB) *Node {
	t.Helper()
	tools := os.Getenv(vmVariable)
	vm := &Node{Name: "vm", Address: c.address(13), PodCIDR: netip.MustParsePrefix("10.244.3.0/24"), root: t.TempDir(), controlPlane: true}
	initrd, work := &Node{root: t.TempDir()}, t.TempDir()
	vm.configure(t)
	initrd.configure(t)
	c.authorize(t, vm)
	init := render(t, "vm-init.sh", struct {
		*Node
		Master netip.Addr
	}{vm, c.Master.Address})
	for _, disk := range []*Node{vm, initrd} {
		disk.WriteFile(t, "/init", init)
		expect.Must(t, os.Chmod(disk.Path("/init"), 0o755))
		disk.copyIn(t, filepath.Join(tools, "busybox"), "/bin/busybox")
	}
	expect.Must(t, os.CopyFS(initrd.Path("/modules"), os.DirFS(filepath.Join(tools, "modules"))))
	mount, err := exec.LookPath("mount")
	expect.Must(t, err)
	for _, program := range append(nodePrograms(), mount, filepath.Join(filepath.Dir(mount), "umount")) {
		vm.copyIn(t, program, "/opt/bin/"+filepath.Base(program))
		libraries, _ := chart.Output(t, "", "ldd", program, mount) // It fails for a static program, and goes on.
		for _, library := range regexp.MustCompile(`\s(/\S+) \(`).FindAllStringSubmatch(libraries, -1) {
			vm.copyIn(t, library[1], library[1])
		}
	}
	var rig strings.Builder
	expect.Must(t, rigImage(t).Write(&rig))
	vm.WriteFile(t, "/images/rig.tar", rig.String())
	vm.copyIn(t, chart.Path(t, "bin/berth-image.tar"), "/images/berth.tar")
	_, err = chart.Output(t, "", "sh", "-ec", `cd "$1"; find . | bin/busybox cpio -o -H newc >"$3/initrd"; mkfs.ext4 -q -d "$2" "$3/disk" 3G`, "sh", initrd.root, vm.root, work)
	expect.Must(t, err)

	bridge, err := netlink.LinkByName(fmt.Sprint("lan", c.number))
	expect.Must(t, err)
	tap := &netlink.Tuntap{LinkAttrs: netlink.NewLinkAttrs(), Mode: netlink.TUNTAP_MODE_TAP}
	tap.Name, tap.MasterIndex = fmt.Sprint("tap", c.number), bridge.Attrs().Index
	addLink(t, tap)

	qemu := exec.Command("qemu-system-x86_64", "-accel", "tcg", "-cpu", "max", "-smp", "2", "-m", "1536", "-nodefaults", "-display", "none", "-no-reboot",
		"-serial", "file:"+vm.Path("/var/log/console.log"), "-kernel", filepath.Join(tools, "vmlinuz"), "-initrd", work+"/initrd", "-append", "console=ttyS0 quiet panic=-1",
		"-drive", "if=virtio,format=raw,cache=unsafe,file="+work+"/disk", "-netdev", "tap,id=lan,script=no,ifname="+tap.Name, "-device", "virtio-net-pci,netdev=lan,romfile=")
	qemu.Stderr = os.Stderr
	expect.Must(t, qemu.Start())
	t.Cleanup(func() {
		_ = qemu.Process.Kill() // It may have ended already.
		_ = qemu.Wait()
		if t.Failed() {
			vm.showLogs(t)
		}
	})
	c.register(t, vm)
	c.WaitForNodes(t)
	return vm
}

func (n *Node) copyIn(t testing.TB, from, to string) {
	t.Helper()
	content, err := os.ReadFile(from)
	expect.Must(t, err)
	n.WriteFile(t, to, string(content))
	expect.Must(t, os.Chmod(n.Path(to), 0o755))
}
