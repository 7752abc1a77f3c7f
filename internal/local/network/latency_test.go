package network

import (
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"
)

func TestLatencyHoldsEachPieceBackOnlyOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := New()
		n.Latency = 10 * time.Second
		sender, far := net.Pipe()
		receiver := n.distant(far)
		defer receiver.Close()
		began := time.Now()
		go func() {
			defer sender.Close()
			for _, word := range []string{"one", "two", "three"} {
				_, _ = io.WriteString(sender, word) // the reader would miss it
				time.Sleep(time.Second)
			}
		}()
		if all, err := io.ReadAll(receiver); string(all) != "onetwothree" || err != nil || time.Since(began) != 13*time.Second {
			t.Errorf("read %q after %v: %v", all, time.Since(began), err)
		}
	})
}
