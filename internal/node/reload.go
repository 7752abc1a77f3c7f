package node

import (
	"context"
	"errors"
)

// reload reads the node's files again whenever it is asked to. Passwords and
// sinks' secrets are not among them, since each connection reads those afresh.
func (n *node) reload(ctx context.Context, loaders ...func() error) {
	for {
		select {
		case <-n.config.Reload:
		case <-ctx.Done():
			return
		}
		var err error
		for _, load := range loaders {
			err = errors.Join(err, load())
		}
		if err != nil {
			n.logger.Error("a file does not load, and what it held before stays in use", "error", err)
		} else {
			n.logger.Info("read the files again")
		}
	}
}
