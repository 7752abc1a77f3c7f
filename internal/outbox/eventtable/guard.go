package eventtable

import (
	"fmt"
	"strings"

	"github.com/decree/decree/api"
)

// refusal has no comma, at which MySQL would cut it, and no semicolon.
const refusal = "an outbox event that is deleted in the transaction that wrote it would never be delivered: leave the DELETE to the relay"

// PostgresGuard is the name of the guard's trigger for deletes on PostgreSQL.
const PostgresGuard = "decree_guard"

// MySQLGuards are the names of the guard's triggers on MySQL, where a name is the whole database's.
func (t Table) MySQLGuards() (onInsert, onDelete string) { return t.Name + "_note", t.Name + "_keep" }

// Sibling returns the name of another object in the table's schema, as it stands in a statement.
func (t Table) Sibling(name string) string {
	if t.Schema == "" {
		return t.Quote(name)
	}
	return t.Quote(t.Schema) + "." + t.Quote(name)
}

// Guard returns the statements that make a writer fail if it deletes its own event, as those made for Debezium do.
// No relay would ever see that row. They change nothing if the guard exists. id is the column of the event's id.
func (t Table) Guard(id string) []string {
	if t.Database == api.Database_mysql {
		return t.guardMySQL(t.Quote(id))
	}
	return []string{t.GuardPostgres(t.Quoted())}
}

// GuardPostgres is Guard for the table, or for one that inherits from it.
//
// A row that a transaction can see, and whose writer is still in progress, is its own or a savepoint's. The WHEN clause
// spares a relay's deletes the call. A frozen row's xmin may seem to lie in the future, which pg_xact_status refuses.
//
// A second trigger refuses to truncate events. An account that may not add it to a guarded table can still run the block.
func (t Table) GuardPostgres(relation string) string {
	block := fmt.Sprintf(`DO $do$ BEGIN
  IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = '%s'::regclass AND tgname = '%s') THEN
    CREATE OR REPLACE FUNCTION %s() RETURNS trigger LANGUAGE plpgsql AS $guard$
    DECLARE own bigint := pg_current_xact_id()::text::bigint;
    BEGIN
      IF pg_xact_status((own + ((OLD.xmin::text::bigint - own) & 4294967295))::text::xid8) = 'in progress' THEN
        RAISE EXCEPTION '%s';
      END IF;
      RETURN NULL;
    EXCEPTION WHEN invalid_parameter_value THEN RETURN NULL;
    END $guard$;
    CREATE TRIGGER %[2]s AFTER DELETE ON %[5]s FOR EACH ROW WHEN (age(OLD.xmin) <= 0) EXECUTE FUNCTION %[3]s();
  END IF;
  IF NOT EXISTS (SELECT FROM pg_trigger WHERE tgrelid = '%[1]s'::regclass AND tgname = '%[2]s_truncate') AND has_table_privilege('%[1]s', 'TRIGGER') THEN
    CREATE OR REPLACE FUNCTION %[6]s() RETURNS trigger LANGUAGE plpgsql AS $guard$
    DECLARE waiting boolean;
    BEGIN
      EXECUTE 'SELECT EXISTS (SELECT FROM ' || TG_RELID::regclass::text || ')' INTO waiting;
      IF waiting THEN
        RAISE EXCEPTION 'the outbox has events that were not delivered: let the relay drain it, or DELETE them';
      END IF;
      RETURN NULL;
    END $guard$;
    CREATE TRIGGER %[2]s_truncate BEFORE TRUNCATE ON %[5]s EXECUTE FUNCTION %[6]s();
  END IF;
END $do$`, strings.ReplaceAll(relation, "'", "''"), PostgresGuard, t.Sibling(t.Name+"_keep"), refusal, relation, t.Sibling(t.Name+"_hold"))
	return strings.ReplaceAll(block, ";\n", "; \n") // for the tools that split a script where a line ends in a semicolon
}

// guardMySQL has a connection remember its last 90 or more events, since a row does not tell who wrote it.
// Only MariaDB tells whether a transaction is open, and so lets a lone DELETE on that connection pass.
//
// SIGNAL would need an IF, and so a semicolon, at which the mysql client ends a statement. A bad value for a setting needs none.
func (t Table) guardMySQL(id string) []string {
	onInsert, onDelete := t.MySQLGuards()
	written := "@" + t.Quote(t.Name+"_ids")
	return []string{
		fmt.Sprintf("CREATE TRIGGER IF NOT EXISTS %s AFTER INSERT ON %s FOR EACH ROW\n  SET %s = LEFT(CONCAT_WS(',', CRC32(NEW.%s), %[3]s), 1000)",
			t.Sibling(onInsert), t.Quoted(), written, id),
		fmt.Sprintf("CREATE TRIGGER IF NOT EXISTS %s BEFORE DELETE ON %s FOR EACH ROW\n"+
			"  SET sql_mode = IF(FIND_IN_SET(CRC32(OLD.%s), CAST(%s AS BINARY)) /*M! AND @@in_transaction */,\n    '%s', '')",
			t.Sibling(onDelete), t.Quoted(), id, written, refusal),
	}
}
