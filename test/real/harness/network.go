//go:build linux

package harness

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"syscall"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"

	"berth.dev/berth/test/expect"
)

// apiServiceAddress is the cluster IP of the Service `kubernetes`.
var apiServiceAddress = netip.MustParsePrefix("10.96.0.1/32")

const subnetBits = 24

// address returns one on the nodes' subnet. The first is the test's own.
func (c *Cluster) address(host byte) netip.Addr {
	return netip.AddrFrom4([4]byte{172, 31, c.number, host})
}

// connect joins the nodes by a bridge in the test's network namespace, which has no way out.
func (c *Cluster) connect(t testing.TB) {
	t.Helper()
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	// A bridge with no address of its own takes a port's, and changes it as ports come.
	bridge.Name, bridge.HardwareAddr = fmt.Sprint("lan", c.number), net.HardwareAddr{2, 0, 0, 0, 0, c.number}
	addLink(t, bridge)
	expect.Must(t, netlink.AddrAdd(bridge, &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(c.address(1), subnetBits))}))
	for _, node := range c.Nodes() {
		veth := netlink.NewVeth(netlink.NewLinkAttrs())
		veth.Name, veth.MasterIndex, veth.PeerName, veth.PeerNamespace = fmt.Sprint(node.Name, c.number), bridge.Index, "eth0", netlink.NsPid(node.pid)
		addLink(t, veth)
		c.configureNetwork(t, node)
	}
}

func addLink(t testing.TB, link netlink.Link) {
	t.Helper()
	expect.Must(t, netlink.LinkAdd(link))
	t.Cleanup(func() { expect.Must(t, netlink.LinkDel(link)) })
	expect.Must(t, netlink.LinkSetUp(link))
}

func (c *Cluster) configureNetwork(t testing.TB, node *Node) {
	t.Helper()
	namespace, err := netns.GetFromPid(node.pid)
	expect.Must(t, err)
	defer namespace.Close()
	inside, err := netlink.NewHandleAt(namespace, syscall.NETLINK_ROUTE)
	expect.Must(t, err)
	defer inside.Close()

	loopback, err := inside.LinkByName("lo")
	expect.Must(t, err)
	eth0, err := inside.LinkByName("eth0")
	expect.Must(t, err)
	address := &netlink.Addr{IPNet: ipNet(netip.PrefixFrom(node.Address, subnetBits))}
	expect.Must(t, errors.Join(inside.LinkSetUp(loopback), inside.LinkSetUp(eth0), inside.AddrAdd(eth0, address)))

	route := func(to netip.Prefix, via *Node) {
		expect.Must(t, inside.RouteAdd(&netlink.Route{Dst: ipNet(to), Gw: via.Address.AsSlice()}))
	}
	for _, other := range c.Nodes() {
		if other != node {
			route(other.PodCIDR, other)
		}
	}
	if node == c.Master {
		expect.Must(t, inside.AddrAdd(loopback, &netlink.Addr{IPNet: ipNet(apiServiceAddress)}))
	} else {
		route(apiServiceAddress, c.Master)
	}
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
