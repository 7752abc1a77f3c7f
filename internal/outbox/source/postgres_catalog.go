package source

import (
	"context"
	"database/sql"
	"fmt"
	"slices"
	"strings"

	"github.com/decree/decree/internal/outbox/eventtable"
	"github.com/decree/decree/rm/database"
)

// family is the table that $1 names, its partitions, and the tables that inherit from it.
const family = `WITH RECURSIVE family(id) AS (SELECT $1::regclass::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id) `

var postgresClasses = map[string]class{
	"json": textual, "jsonb": textual, "xml": textual, "uuid": textual, "numeric": textual, "inet": textual, "bytea": binary, "oid": largeObject,
	"int2": integer, "int4": integer, "int8": integer, "bool": boolean, "timestamp": instant, "timestamptz": instant,
}

func (postgres) describe(ctx context.Context, conn *sql.Conn, l *layout) error {
	var c column
	var base, category string
	// A domain is read as the type beneath it. An ORM takes several numbers at a time from a sequence that steps by more than 1.
	return database.EachRow(ctx, conn, `SELECT attname, format_type(atttypid, atttypmod), base.typname, base.typcategory::text, NOT attnotnull, coalesce(preset, ''),
			(attidentity <> '' OR coalesce(preset, '') LIKE 'nextval(%') AND coalesce(seqincrement, 1) = 1, coalesce(i.name, ''), coalesce(i.alone, false),
			relkind NOT IN ('r', 'p'), relkind = 'p' OR relhassubclass, current_setting('server_encoding')
		FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
		CROSS JOIN LATERAL (WITH RECURSIVE types AS (SELECT typname, typcategory, typbasetype FROM pg_type WHERE oid = atttypid
			UNION ALL SELECT (SELECT typname FROM pg_type WHERE oid = types.typbasetype), typcategory,
				(SELECT typbasetype FROM pg_type WHERE oid = types.typbasetype) FROM types WHERE typbasetype <> 0)
			SELECT * FROM types WHERE typbasetype = 0) base
		LEFT JOIN LATERAL (SELECT pg_get_expr(adbin, adrelid) AS preset FROM pg_attrdef WHERE adrelid = c.oid AND adnum = attnum) d ON true
		LEFT JOIN LATERAL (SELECT min(seqincrement) AS seqincrement FROM pg_depend JOIN pg_sequence ON seqrelid = objid
			WHERE refclassid = 'pg_class'::regclass AND refobjid = c.oid AND refobjsubid = attnum) s ON true
		LEFT JOIN LATERAL (SELECT indexrelid::regclass::text AS name, indisunique AND indnkeyatts = 1 AS alone FROM pg_index
			WHERE indrelid = c.oid AND indkey[0] = attnum AND indisvalid AND indpred IS NULL ORDER BY 2 DESC LIMIT 1) i ON true
		WHERE c.oid = $1::regclass ORDER BY attnum`, []any{l.table.Quoted()},
		[]any{&c.name, &c.declared, &base, &category, &c.nullable, &c.preset, &c.counter, &c.index, &c.unique, &l.view, &l.parent, &l.encoding}, func() {
			switch c.class = postgresClasses[base]; {
			case category == "S" || category == "E": // strings and enums
				c.class = textual
			case base == "numeric" && (strings.HasSuffix(c.declared, ",0)") || plain(c.name) == "seq"):
				c.class = integer
			}
			l.columns = append(l.columns, new(c))
		})
}

func (p postgres) inspect(ctx context.Context, conn *sql.Conn, l *layout) error {
	var name, table string
	var key foreignKey
	args := []any{l.table.Quoted()}
	if err := database.EachRow(ctx, conn, `SELECT quote_ident(rulename) FROM pg_rewrite WHERE ev_class = $1::regclass AND ev_type = '4' AND is_instead AND ev_enabled IN ('O', 'A')`,
		args, []any{&name}, func() {
			l.faults = append(l.faults, fault{deletesCheck, "the rule " + name + " keeps delivered rows from being deleted", "DROP RULE " + name + " ON " + l.table.Quoted() + ";", !l.view})
		}); err != nil {
		return err
	}
	if err := database.EachRow(ctx, conn, `SELECT quote_ident(conname), conrelid::regclass::text, conrelid = $1::regclass, confrelid = $1::regclass, confdeltype = 'c', confdeltype IN ('a', 'r')
		FROM pg_constraint WHERE contype = 'f' AND conparentid = 0 AND $1::regclass IN (conrelid, confrelid)`,
		args, []any{&key.name, &table, &key.from, &key.to, &key.cascades, &key.restricts}, func() {
			key.drop = "ALTER TABLE " + table + " DROP CONSTRAINT " + key.name + ";"
			l.faults = append(l.faults, key.faults()...)
		}); err != nil {
		return err
	}
	return p.objectToLargeObjects(ctx, conn, l)
}

// largeObjectFault has the one fix that covers objects yet to be written: they have no default privileges.
func (p postgres) largeObjectFault(ctx context.Context, conn *sql.Conn, c *column) (fault, error) {
	f := fault{check: "privileges", detail: fmt.Sprintf("the node's account may not read the large objects in %s.%s", p.table, c.name), stops: true}
	err := conn.QueryRowContext(ctx, "SELECT format('ALTER ROLE %I IN DATABASE %I SET lo_compat_privileges = on;', session_user, current_database())").Scan(&f.fix)
	return f, err
}

func (p postgres) objectToLargeObjects(ctx context.Context, conn *sql.Conn, l *layout) error {
	for field, c := range l.fields {
		switch {
		case c == nil:
		case c.class == largeObject:
			forbidden, err := p.largeObjectFault(ctx, conn, c)
			if err != nil {
				return err
			}
			lost := fmt.Sprintf("%s IS NOT NULL AND NOT EXISTS (SELECT FROM pg_largeobject_metadata WHERE oid = %[1]s OFFSET 0)", c.quoted)
			l.objections = append(l.objections, objection{forbidden, "NOT " + mayRead(c)}, objection{fault{"rows",
				fmt.Sprintf("%s.%s names a large object that does not exist", l.table, c.name), "DELETE FROM " + l.table.Quoted() + " WHERE " + lost + ";", true}, lost})
		case field == fieldPayload && (c.declared == "text" || strings.HasPrefix(c.declared, "character varying")):
			// Hibernate writes the number of a @Lob even to a column of text.
			l.objections = append(l.objections, objection{fault{"rows", fmt.Sprintf("%s.%s holds the number of a large object as text", l.table, c.name),
				l.alteration(l.retype(c, "oid")), true}, fmt.Sprintf(`CASE WHEN octet_length(%s) > 10 THEN false WHEN %[1]s COLLATE "C" !~ '^[1-9][0-9]*$' THEN false
				WHEN %[1]s::bigint < 4294967296 THEN (SELECT true FROM pg_largeobject_metadata WHERE oid = %[1]s::bigint::oid) END`, c.quoted)})
		}
	}
	return nil
}

func (p postgres) audit(ctx context.Context, conn *sql.Conn, l *layout) (faults []fault, _ error) {
	args := []any{l.table.Quoted()}
	if l.view {
		beneath, err := database.Texts(ctx, conn, `SELECT DISTINCT nspname || '.' || relname FROM pg_rewrite r JOIN pg_depend ON classid = 'pg_rewrite'::regclass AND objid = r.oid
			JOIN pg_class c ON c.oid = refobjid JOIN pg_namespace n ON n.oid = relnamespace WHERE ev_class = $1::regclass AND refobjid <> ev_class`, args...)
		return []fault{viewFault(l, beneath)}, err
	}
	var seq string
	if l.seq != nil {
		seq = l.seq.name
	}
	var f fault
	// What a trigger does shows only when it runs, and the relay checks that. This finds those that say so in their source.
	if err := database.EachRow(ctx, conn, family+`
		SELECT 'table', format('%s is unlogged, so a crash or a fail-over loses its events', oid::regclass), format('ALTER TABLE %s SET LOGGED;', oid::regclass)
			FROM pg_class JOIN family ON id = oid WHERE relpersistence = 'u' AND relkind = 'r'
		UNION ALL SELECT '`+deletesCheck+`', format('the trigger %I may keep delivered rows from being deleted', tgname), format('DROP TRIGGER %I ON %s;', tgname, tgrelid::regclass)
			FROM pg_trigger JOIN family ON id = tgrelid JOIN pg_proc f ON f.oid = tgfoid JOIN pg_language l ON l.oid = prolang
			WHERE tgtype & 11 = 11 AND tgenabled IN ('O', 'A') AND tgparentid = 0 AND lanname = 'plpgsql' -- BEFORE DELETE, FOR EACH ROW
				AND (prosrc ~* 'return[[:space:]]+null' AND tgtype & 20 = 0 OR prosrc !~* 'return[^;]*[[:<:]]old[[:>:]]')
		UNION ALL SELECT 'table', format('the sequence %s has a cache, so its numbers are not in the order of the inserts', seqrelid::regclass),
				format('ALTER SEQUENCE %s CACHE 1;', seqrelid::regclass)
			FROM pg_sequence JOIN pg_depend ON objid = seqrelid JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
			WHERE refobjid = $1::regclass AND attname = $2 AND seqcache > 1`,
		append(args, seq), []any{&f.check, &f.detail, &f.fix}, func() { faults = append(faults, f) }); err != nil {
		return nil, err
	}
	// The table may have no row yet to try. Its writers are likely its owner, or the roles that may insert.
	if at := slices.IndexFunc(l.fields[:], func(c *column) bool { return c != nil && c.class == largeObject }); at >= 0 {
		others, err := database.Texts(ctx, conn, `SELECT 'some' FROM pg_class, aclexplode(coalesce(relacl, acldefault('r', relowner)))
			WHERE oid = $1::regclass AND privilege_type = 'INSERT' AND NOT current_setting('lo_compat_privileges')::bool
				AND NOT pg_has_role(CASE grantee WHEN 0 THEN relowner ELSE grantee END, 'USAGE')`, args...)
		if err != nil || len(others) == 0 {
			return faults, err
		}
		f, err := p.largeObjectFault(ctx, conn, l.fields[at])
		return append(faults, f), err
	}
	return faults, nil
}

// guard looks at each table of the family, since only partitions get their parent's triggers.
func (p postgres) guard(ctx context.Context, conn *sql.Conn, l *layout) (_ *fault, install []string, _ error) {
	var relation string
	var root, may, disabled bool
	var fixes []string
	err := database.EachRow(ctx, conn, family+`SELECT c.oid::regclass::text, c.oid = $1::regclass, has_table_privilege(c.oid, 'TRIGGER'), tgname IS NOT NULL
		FROM pg_class c JOIN family ON id = c.oid LEFT JOIN pg_trigger ON tgrelid = c.oid AND tgname = $2
		WHERE relkind IN ('r', 'p') AND (tgenabled IN ('D', 'R') OR tgname IS NULL AND (c.oid = $1::regclass OR NOT relispartition))`,
		[]any{l.table.Quoted(), eventtable.PostgresGuard}, []any{&relation, &root, &may, &disabled}, func() {
			if disabled {
				fixes = append(fixes, "ALTER TABLE "+relation+" ENABLE TRIGGER "+eventtable.PostgresGuard)
				return
			}
			if fixes = append(fixes, p.table.GuardPostgres(relation)); root && may {
				install = p.table.Guard("")
			}
		})
	if err != nil || len(fixes) == 0 {
		return nil, nil, err
	}
	return guardFault(l, oneLine(fixes...)+";"), install, nil
}

func (p postgres) namesakes(ctx context.Context, conn *sql.Conn) ([]string, error) {
	return database.Texts(ctx, conn, `SELECT nspname || '.' || relname FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
		WHERE lower(relname) = lower($1) AND relkind IN ('r', 'p') AND relpersistence <> 't' ORDER BY 1 LIMIT 3`, p.table.Name)
}
