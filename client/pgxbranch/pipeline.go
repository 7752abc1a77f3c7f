package pgxbranch

import (
	"context"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/decree/decree/internal/sql/xa"
)

var _ xa.Pipeline = beginning{}

// noteTag takes a statement's result.
func (s *session) noteTag(tag pgconn.CommandTag) {
	s.wrote = s.wrote || (tag.Insert() || tag.Update() || tag.Delete()) && tag.RowsAffected() > 0
}

// Wrote implements xa.Pipeline.
func (b beginning) Wrote() bool { return b.session.wrote }

// Memo implements xa.Pipeline.
func (b beginning) Memo() *xa.Memo {
	data := b.conn.Conn().PgConn().CustomData()
	memo, found := data[xa.MemoKey].(*xa.Memo)
	if !found {
		memo = &xa.Memo{Named: b.conn.Conn().Config().DefaultQueryExecMode == pgx.QueryExecModeCacheStatement}
		data[xa.MemoKey] = memo
	}
	return memo
}

// Between implements xa.Pipeline. A pgx.Batch would take another round trip to describe each new text, such as a branch's id.
func (b beginning) Between(ctx context.Context, before, query string, args []string, after string) (row []string, done int, _ error) {
	values := make([][]byte, len(args))
	for i, arg := range args {
		values[i] = []byte(arg)
	}
	var batch pgconn.Batch
	batch.ExecParams(before, nil, nil, nil, nil)
	if b.Memo().Named {
		statement, err := b.conn.Conn().Prepare(ctx, query, query) // only the first asks the server
		if err != nil {
			return nil, 0, err
		}
		batch.ExecPrepared(statement.Name, values, nil, nil)
	} else {
		batch.ExecParams(query, values, nil, nil, nil)
	}
	batch.ExecParams(after, nil, nil, nil, nil)

	results := b.conn.Conn().PgConn().ExecBatch(ctx, &batch)
	for results.NextResult() {
		result := results.ResultReader()
		for result.NextRow() {
			for _, value := range result.Values() {
				row = append(row, string(value))
			}
		}
		if _, err := result.Close(); err == nil {
			done++
		}
	}
	return row, done, results.Close()
}
