package localcluster

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"syscall"
)

// These ports lie below the ones that systems hand to outgoing connections, so
// none is taken while its node is down.
const (
	lowestPort = 20000
	portCount  = 12000
	portTries  = 100
)

// Ports hands out free ports.
type Ports struct{ held []*net.UDPConn }

// Close lets others pick the ports.
func (p *Ports) Close() error {
	var errs []error
	for _, twin := range p.held {
		errs = append(errs, twin.Close())
	}
	return errors.Join(errs...)
}

// FreeAddress picks a loopback address that stays the caller's until Close.
// Holding its UDP twin keeps other clusters on this machine from picking it too.
func (p *Ports) FreeAddress() (string, error) {
	var last error
	for range portTries {
		address := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, 1}), uint16(lowestPort+rand.IntN(portCount)))
		twin, err := net.ListenUDP("udp", net.UDPAddrFromAddrPort(address))
		if err != nil {
			last = err
			continue
		}
		if last = probe(address); last != nil {
			last = errors.Join(last, twin.Close())
			continue
		}
		p.held = append(p.held, twin)
		return address.String(), nil
	}
	return "", fmt.Errorf("found no free port on loopback: %w", last)
}

// probe holds off forks: a child would keep the port bound until it execs.
func probe(address netip.AddrPort) error {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	listener, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(address))
	if err != nil {
		return err
	}
	return listener.Close()
}
