package source

import (
	"context"

	"github.com/decree/decree/rm/database"
)

// Use replaces the table's connections, and has it read whole batches from the start.
func (t *Table) Use(pool *database.Pool) {
	t.Close()
	t.db, t.limit = pool, BatchEvents
}

// Heads is the Read that looks ahead.
func (t *Table) Heads(ctx context.Context, skip []string) (Batch, error) {
	return t.first(ctx, skip, true)
}
