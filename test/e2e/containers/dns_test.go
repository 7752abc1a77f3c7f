package containers

import (
	"net"
	"net/netip"
	"strings"
	"sync"
	"testing"

	"golang.org/x/net/dns/dnsmessage"

	"github.com/decree/decree/test/rig/clustertest"
)

// dns is a server on loopback that knows only what its test tells it.
type dns struct {
	conn    net.PacketConn
	records sync.Map // name to netip.Addr
}

func startDNS(t *testing.T) *dns {
	t.Helper()
	conn, err := net.ListenPacket("udp", "127.0.0.1:0")
	clustertest.Must(t, err)
	t.Cleanup(func() { clustertest.Must(t, conn.Close()) })
	d := &dns{conn: conn}
	go func() {
		for packet := make([]byte, 1500); ; {
			n, from, err := conn.ReadFrom(packet)
			if err != nil {
				return
			}
			if reply, err := d.answer(packet[:n]); err == nil {
				_, _ = conn.WriteTo(reply, from) // the node asks again
			}
		}
	}()
	return d
}

func (d *dns) answer(query []byte) ([]byte, error) {
	var m dnsmessage.Message
	if err := m.Unpack(query); err != nil {
		return nil, err
	}
	m.Response, m.Authoritative, m.Additionals = true, true, nil
	for _, question := range m.Questions {
		if ip, known := d.records.Load(strings.TrimSuffix(question.Name.String(), ".")); !known {
			m.RCode = dnsmessage.RCodeNameError
		} else if question.Type == dnsmessage.TypeA {
			m.Answers = append(m.Answers, dnsmessage.Resource{Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
				Body: &dnsmessage.AResource{A: ip.(netip.Addr).As4()}})
		}
	}
	return m.Pack()
}
