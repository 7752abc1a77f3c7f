package database

import (
	"context"
	"database/sql"
)

// EachRow runs a query, scans each row into the targets, and then calls do.
func EachRow(ctx context.Context, conn *sql.Conn, query string, args, targets []any, do func()) error {
	rows, err := conn.QueryContext(ctx, query, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := rows.Scan(targets...); err != nil {
			return err
		}
		do()
	}
	return rows.Err()
}

// Texts returns the one column of a query's rows.
func Texts(ctx context.Context, conn *sql.Conn, query string, args ...any) (all []string, _ error) {
	var text string
	err := EachRow(ctx, conn, query, args, []any{&text}, func() { all = append(all, text) })
	return all, err
}
