package testbed

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/decree/decree/internal/local/localcluster"
)

// DamageReport is what a node logs when it finds damage.
const DamageReport = "this node's data is damaged"

// Unexcused is what a node's processes have logged since Excuse.
func (b *Bed) Unexcused(node *localcluster.Node) (string, error) {
	log, err := os.ReadFile(node.LogPath)
	return string(log[min(b.excused[node], len(log)):]), err
}

// Excuse has Undamaged pass over all that a node has logged so far.
func (b *Bed) Excuse(node *localcluster.Node) error {
	log, err := b.Unexcused(node)
	b.excused[node] += len(log)
	return err
}

// Undamaged returns an error if a node has reported damage that nobody did.
// It would repair itself, and so hide that a crash had cost it data.
func (b *Bed) Undamaged() error {
	var errs []error
	for _, node := range b.Nodes {
		log, err := b.Unexcused(node)
		if _, after, found := strings.Cut(log, DamageReport); found {
			rest, _, _ := strings.Cut(after, "\n")
			err = fmt.Errorf("%s reported damage that no fault did: %s%s", node.Name, DamageReport, rest)
		}
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}
