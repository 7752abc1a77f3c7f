package database

import (
	"database/sql"
	"time"
)

// UseReserve makes conn the reserve, behind a pooler that has long been full.
func (a *Agent) UseReserve(conn *sql.Conn) {
	a.reserve.conn = conn
	a.reserve.waiting.Store(new(time.Time))
}
