package source

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/decree/decree/api"
	"github.com/decree/decree/internal/wire"
	"github.com/decree/decree/rm/database"
)

// headsScan bounds the rows among which a read looks for the first event of each aggregate.
const headsScan = 500_000

var (
	errAltered  = errors.New("the table was altered during the read")
	errWithheld = errors.New("the database withheld a field of the row; see its max_allowed_packet")
)

// first reads the start of the table.
func (t *Table) first(ctx context.Context, skip []string, heads bool) (batch Batch, _ error) {
	err := t.relaying(ctx, func(conn *database.Conn, l *layout) (err error) {
		query, args := t.selection(l, skip, heads)
		if batch, err = t.scan(ctx, conn.Conn, l, query, args); err != nil || len(batch.Events) == 0 {
			return err
		}
		// A column that has changed its type was read the wrong way.
		if signature, err := signatureOf(ctx, conn.Conn, t.table); err != nil || signature != l.signature {
			return cmp.Or(err, errAltered)
		}
		// A row may show before it is on the disk, or on a standby. This waits until no crash or lossless fail-over can take it back.
		_, err = conn.Heartbeat(ctx)
		return err
	})
	if errors.Is(err, errAltered) {
		return Batch{More: true}, nil
	}
	if err != nil {
		return Batch{}, err
	}
	return batch, nil
}

// selection is a query for seq, the number of the row's objection or -1, and the five fields.
func (t *Table) selection(l *layout, skip []string, heads bool) (query string, args []any) {
	objections := []string{"CASE WHEN false THEN -1"}
	for i, o := range l.objections {
		if o.stops {
			objections = append(objections, fmt.Sprintf("WHEN %s THEN %d", o.condition, i))
		}
	}
	values := []string{l.seq.quoted, strings.Join(objections, " ") + " ELSE -1 END"}
	for field, c := range l.fields {
		values = append(values, t.dialect.bytes(l, c, fieldLimit(field)))
	}
	// By bytes, since the column's collation may take two aggregates for one.
	aggregate, from := values[2+fieldAggregateID], t.table.Quoted()
	if len(skip) > 0 {
		var skipped [][]byte
		for _, each := range skip {
			skipped = append(skipped, l.stored(fieldAggregateID, each)...)
		}
		from += " WHERE NOT (" + t.dialect.anyOf(aggregate, skipped, &args) + ")"
	}
	if heads {
		from = fmt.Sprintf(`(SELECT min(s) AS head_seq, a AS head_of FROM (SELECT %s AS s, %s AS a FROM %s ORDER BY %[1]s LIMIT %[4]d) AS scanned
			GROUP BY a ORDER BY 1 LIMIT %[5]d) AS heads JOIN %[6]s ON %[1]s = head_seq AND %[2]s = head_of`,
			l.seq.quoted, t.dialect.digest(aggregate), from, headsScan, t.limit, t.table.Quoted())
	}
	return fmt.Sprintf("SELECT %s FROM %s ORDER BY 1 LIMIT %d", strings.Join(values, ", "), from, t.limit), args
}

func (t *Table) scan(ctx context.Context, conn *sql.Conn, l *layout, query string, args []any) (Batch, error) {
	rows, err := conn.QueryContext(ctx, query, args...)
	if err != nil {
		return Batch{}, err
	}
	defer rows.Close()
	batch, bytes := Batch{Unfit: map[*wire.Pending]error{}}, 0
	for bytes < api.MaxPageBytes && rows.Next() {
		var objection int
		var seq sql.NullInt64
		var stored [5]sql.Null[[]byte]
		if err := rows.Scan(&seq, &objection, &stored[0], &stored[1], &stored[2], &stored[3], &stored[4]); err != nil {
			return Batch{}, err
		}
		if !seq.Valid {
			return Batch{}, fmt.Errorf("a row has no %s, and so no place in the order; see decree doctor", l.seq.name)
		}
		pending := &wire.Pending{Sequence: seq.Int64}
		var shown [5]string
		for field, value := range stored {
			if shown[field] = l.shown(field, value.V); !value.Valid {
				batch.Unfit[pending] = errWithheld
			}
		}
		if objection >= 0 {
			batch.Unfit[pending] = l.objections[objection].fault
		}
		pending.Event = &api.Event{Id: shown[fieldID], Aggregatetype: shown[fieldAggregateType], Aggregateid: shown[fieldAggregateID],
			Type: shown[fieldType], Payload: shown[fieldPayload]}
		batch.Events, bytes = append(batch.Events, pending), bytes+pending.GetEvent().Bytes()
	}
	batch.More = len(batch.Events) == t.limit || bytes >= api.MaxPageBytes
	if bytes > 0 {
		t.limit = max(1, min(BatchEvents, len(batch.Events)*api.MaxPageBytes/bytes))
	}
	return batch, rows.Err()
}
