package outbox

import (
	"fmt"
	"strings"
	"testing"

	"github.com/decree/decree/api"
	"github.com/decree/decree/test/rig/clustertest"
)

const (
	uuid1 = "0f8fad5b-d9cb-469f-a165-70867728950e"
	uuid2 = "7c9e6679-7425-40de-944b-e07fc1f90ae7"
	// timed is of version 1, and swapped is what UUID_TO_BIN(timed, 1) gives.
	timed, swapped = "c232ab00-9414-11ec-b3c8-9f6bdeced846", "11ec9414c232ab00b3c89f6bdeced846"
)

// foreignTable is a table as some ORM or tool makes it. In its statements $t is its name, and $labels three plain columns.
type foreignTable struct {
	name string
	// create also writes its first rows, and write is its writer's statement once there is a relay.
	create, write string
	// refusal is part of what add says. The advice is then run once, and add must succeed.
	refusal string
	// stops is part of what a relay says that was added by force. It must send nothing.
	stops string
	want  []string
}

func (c foreignTable) run(t *testing.T, s site) {
	t.Helper()
	table := "`" + c.name + "`"
	if s.db.Kind == api.Database_postgres {
		table = `"` + strings.ReplaceAll(c.name, ".", `"."`) + `"`
	}
	expand := strings.NewReplacer("$t", table, "$node", s.account, "$labels", "aggregatetype varchar(99) DEFAULT 'o', aggregateid varchar(99) DEFAULT 'a', type varchar(99) DEFAULT 't'",
		"$seq", map[api.Database]string{api.Database_postgres: "seq bigserial UNIQUE", api.Database_mysql: "seq bigint AUTO_INCREMENT UNIQUE"}[s.db.Kind]).Replace
	s.script(t, expand(c.create+"; GRANT SELECT, DELETE ON $t TO $node;"))
	url, hook := startHook(t, nil)
	if c.stops != "" {
		rows := s.db.Value(t, "SELECT count(*) FROM "+table)
		must(t, s.add(t, c.name, url, true))
		s.await(t, func(r *api.Relay) bool { return strings.Contains(r.String(), c.stops) })
		must(t, s.Client.RemoveRelay(t.Context(), "r"))
		if left := s.db.Value(t, "SELECT count(*) FROM "+table); len(hook()) > 0 || left != rows {
			t.Fatalf("by force, it sent %v, and left %s rows of %s", hook(), left, rows)
		}
	}
	refusal := s.add(t, c.name, url, false) // it lacks its dead letters at least
	if refusal == nil || !strings.Contains(refusal.Error(), c.refusal) {
		t.Fatalf("want a refusal with %q, got %v", c.refusal, refusal)
	}
	s.follow(t, refusal)
	if err := s.add(t, c.name, url, false); err != nil {
		t.Fatalf("after the advice in\n%v\n%v", refusal, err)
	}
	if c.write != "" {
		s.script(t, expand(c.write))
	}
	hook.expectExactly(t, c.want...)
	s.await(t, drained)
}

func runTables(t *testing.T, kind api.Database, encoding string, tables ...[]foreignTable) {
	t.Helper()
	s := setUpSite(t, kind, encoding)
	for _, some := range tables {
		for _, c := range some {
			t.Run(c.name, func(t *testing.T) { c.run(t, s) })
		}
	}
}

func TestForeignTablesDeliverOrAreRefusedWithAdviceThatWorks(t *testing.T) {
	clustertest.Parallel(t)
	t.Run("postgres", func(t *testing.T) { runTables(t, api.Database_postgres, "", commonTables, postgresTables) })
	t.Run("mysql", func(t *testing.T) { runTables(t, api.Database_mysql, "", commonTables, mysqlTables) })
	t.Run("LATIN1", func(t *testing.T) {
		runTables(t, api.Database_postgres, "LATIN1", []foreignTable{{name: "latin",
			create: "CREATE TABLE $t (id text, $labels, payload text, $seq); INSERT INTO $t (id, aggregateid, payload) VALUES ('é', 'Zoë', 'Zoë')",
			want:   []string{"é|o|Zoë|t|Zoë"}}})
	})
	t.Run("SQL_ASCII", func(t *testing.T) {
		runTables(t, api.Database_postgres, "SQL_ASCII", []foreignTable{{name: "bytes",
			create: `CREATE TABLE $t (id text, $labels, payload text, $seq); INSERT INTO $t (id, aggregateid, payload) VALUES (E'\xe9', E'\xeb', E'Zo\xeb'), ('2', E'\xeb', 'Zoë')`,
			want:   []string{"\xe9|o|\xeb|t|Zo\xeb", "2|o|\xeb|t|Zoë"}}})
	})
}

var commonTables = []foreignTable{{
	name: "quarkus", refusal: "no column seq", stops: "no column seq", // its rows are stored out of order
	create: `CREATE TABLE $t (id varchar(36) PRIMARY KEY, $labels, timestamp timestamp NOT NULL, payload varchar(8000), tracingspancontext varchar(256));
		INSERT INTO $t (id, timestamp, payload) VALUES ('a', '2024-01-02', 'second'), ('b', '2024-01-01', 'first')`,
	write: "INSERT INTO $t (id, timestamp, payload) VALUES ('0', now(), 'third')",
	want:  []string{"b|o|a|t|first", "a|o|a|t|second", "0|o|a|t|third"},
}, {
	name: "rails", refusal: "its type seems to be event_type", stops: "no column type",
	create: `CREATE TABLE $t (id serial PRIMARY KEY, aggregate_type varchar(99), aggregate_id bigint, event_type varchar(99), payload text, created_at timestamp NULL);
		INSERT INTO $t (aggregate_type, aggregate_id, event_type, payload) VALUES ('Order', 17, 'Placed', ' {"b":1,  "a":2} ')`,
	write: "INSERT INTO $t (aggregate_type, aggregate_id, event_type) VALUES ('Order', 17, 'Paid')",
	want:  []string{`1|Order|17|Placed| {"b":1,  "a":2} `, "2|Order|17|Paid|"},
}, {
	name: "eventuate", refusal: "published marks rows as sent", stops: "no column aggregatetype",
	create: `CREATE TABLE $t (id varchar(255) PRIMARY KEY, destination text NOT NULL, headers text NOT NULL, payload text NOT NULL, published smallint DEFAULT 0, creation_time bigint);
		INSERT INTO $t VALUES ('a', 'orders', '{}', 'new', 0, 2), ('b', 'orders', '{}', 'old', 1, 1)`,
	write: "INSERT INTO $t (id, destination, headers, payload) VALUES ('c', 'orders', '{}', 'newer')",
	want:  []string{"a|orders|eventuate|eventuate|new", "c|orders|eventuate|eventuate|newer"},
}, {
	name: "django", refusal: "processed marks rows as sent", stops: "processed marks rows as sent",
	create: "CREATE TABLE $t (id serial PRIMARY KEY, $labels, payload text, processed boolean NOT NULL); INSERT INTO $t (payload, processed) VALUES ('old', true), ('new', false)",
	want:   []string{"2|o|a|t|new"},
}, {
	name: "gorm", refusal: "deleted_at marks rows", stops: "deleted_at marks rows", // its published_at and created_at are the event's own
	create: `CREATE TABLE $t (id serial PRIMARY KEY, created_at bigint, deleted_at timestamp NULL, published_at timestamp NOT NULL DEFAULT now(), $labels, payload text);
		INSERT INTO $t (payload, deleted_at) VALUES ('old', now()), ('new', NULL)`,
	want: []string{"2|o|a|t|new"},
}, {
	name: "status", refusal: "status marks rows", stops: "status marks rows",
	create: "CREATE TABLE $t (id serial PRIMARY KEY, $labels, payload text, status char(10)); INSERT INTO $t (payload, status) VALUES ('old', 'SENT'), ('new', 'PENDING')",
	want:   []string{"2|o|a|t|new"},
}, {
	name: "numbered_status", refusal: "state marks rows",
	create: "CREATE TABLE $t (id serial PRIMARY KEY, $labels, payload text, state int DEFAULT 1); INSERT INTO $t (payload, state) VALUES ('old', 2), ('new', 1)",
	want:   []string{"2|o|a|t|new"},
}, {
	name: "unknown_payload", refusal: "its payload seems to be blurb", stops: "no column payload",
	create: "CREATE TABLE $t (id serial PRIMARY KEY, $labels, blurb text); INSERT INTO $t (blurb) VALUES ('Zoë')",
	want:   []string{"1|o|a|t|Zoë"},
}, {
	name:   "padded",
	create: "CREATE TABLE $t (id char(40), aggregatetype char(9), aggregateid decimal(9, 2), type char(9), payload char(9), $seq); INSERT INTO $t VALUES ('1', 'o', 1.5, 't', ' p', 1)",
	want:   []string{"1|o|1.50|t| p"},
}, {
	name: "versions", refusal: "no column decree_seq", // each aggregate counts for itself
	create: "CREATE TABLE $t (id varchar(9), $labels, payload text, seq int); INSERT INTO $t (id, seq) VALUES ('b', 2), ('a', 1)",
	write:  "INSERT INTO $t (id) VALUES ('c')",
	want:   []string{"a|o|a|t|", "b|o|a|t|", "c|o|a|t|"},
}, {
	name: "texts_in_seq", refusal: "no column decree_seq", stops: "no column decree_seq",
	create: "CREATE TABLE $t (id varchar(9), $labels, payload text, seq varchar(9) NOT NULL UNIQUE); INSERT INTO $t (id, seq) VALUES ('a', '9')",
	write:  "INSERT INTO $t (id, seq) VALUES ('b', '10')",
	want:   []string{"a|o|a|t|", "b|o|a|t|"},
}, {
	name: "floats", refusal: "no certain bytes", stops: "no certain bytes",
	create: "CREATE TABLE $t (id serial PRIMARY KEY, $labels, payload double precision); INSERT INTO $t (payload) VALUES (1.5)",
	want:   []string{"1|o|a|t|1.5"},
}, {
	name: "chained", refusal: "deletes events that were not delivered", stops: "deletes events that were not delivered",
	create: `CREATE TABLE $t (id int PRIMARY KEY, $labels, payload text, $seq, cause int, FOREIGN KEY (cause) REFERENCES $t (id) ON DELETE CASCADE);
		INSERT INTO $t (id, cause) VALUES (1, NULL), (2, 1)`,
	want: []string{"1|o|a|t|", "2|o|a|t|"},
}, {
	name: "referred", refusal: "keeps delivered rows",
	create: `CREATE TABLE $t (id int PRIMARY KEY, $labels, payload text, $seq); CREATE TABLE attempts (event int, FOREIGN KEY (event) REFERENCES $t (id));
		GRANT SELECT, DELETE ON attempts TO $node; INSERT INTO $t (id) VALUES (1); INSERT INTO attempts VALUES (1)`,
	want: []string{"1|o|a|t|"},
}}

var postgresTables = []foreignTable{{
	name: "hibernate", refusal: "may not read the large objects", stops: "may not read the large objects",
	create: `CREATE TABLE $t (id uuid PRIMARY KEY, $labels, payload oid, $seq); INSERT INTO $t (id, payload) VALUES ('` + uuid1 + `', lo_from_bytea(0, '\x00ff41'))`,
	write:  `INSERT INTO $t (id) VALUES ('` + uuid2 + `')`,
	want:   []string{uuid1 + "|o|a|t|\x00\xffA", uuid2 + "|o|a|t|"},
}, {
	name: "lob_as_text", refusal: "number of a large object", stops: "number of a large object",
	create: "CREATE TABLE $t (id serial PRIMARY KEY, $labels, payload text); INSERT INTO $t (payload) VALUES (lo_from_bytea(0, 'old'))",
	write:  "INSERT INTO $t (payload) VALUES (lo_from_bytea(0, 'new')::bigint)",
	want:   []string{"1|o|a|t|old", "2|o|a|t|new"},
}, {
	name: "lost_lob", refusal: "does not exist", stops: "does not exist",
	create: "CREATE DOMAIN lo AS oid; CREATE TABLE $t (id serial PRIMARY KEY, $labels, payload lo); INSERT INTO $t (payload) VALUES (42), (lo_from_bytea(0, 'here'))",
	want:   []string{"2|o|a|t|here"},
}, {
	name: "OutboxEvent", // Prisma and Sequelize
	create: `CREATE TYPE "Kind" AS ENUM ('Placed'); CREATE TABLE $t (id text PRIMARY KEY, "aggregateType" text, "aggregateId" text, type "Kind", payload jsonb, "createdAt" timestamp(3));
		INSERT INTO $t VALUES ('c1', 'Order', '17', 'Placed', '{"a": 1}', now())`,
	want: []string{`c1|Order|17|Placed|{"a": 1}`},
}, {
	name: "OutboxMessages", refusal: "its payload seems to be Content", // EF Core
	create: `CREATE TABLE $t ("Id" uuid PRIMARY KEY, "Type" text, "Content" json, "OccurredOnUtc" timestamptz, "ProcessedOnUtc" timestamptz, "Error" text);
		INSERT INTO $t VALUES ('` + uuid1 + `', 'Old', '1', now(), now()), ('` + uuid2 + `', 'New', '{"b":1,  "a":2}', now(), NULL)`,
	want: []string{uuid2 + `|OutboxMessages|OutboxMessages|New|{"b":1,  "a":2}`},
}, {
	name: "Shop.order",
	create: `CREATE SCHEMA "Shop"; GRANT USAGE ON SCHEMA "Shop" TO $node; CREATE DOMAIN blob AS bytea; CREATE DOMAIN body AS blob;
		CREATE TABLE $t (id bytea, aggregatetype bytea, aggregateid bytea, type text, payload body, $seq);
		INSERT INTO $t VALUES (uuid_send('` + uuid1 + `'), 'o', 'sixteen letters!', 't', '\x005cff')`,
	want: []string{uuid1 + "|o|sixteen letters!|t|\x00\\\xff"},
}, {
	name:   "xml",
	create: `CREATE TABLE $t (id serial PRIMARY KEY, $labels, payload xml); INSERT INTO $t (payload) VALUES ('<?xml version="1.0"?><a  b="ë"/>')`,
	want:   []string{`1|o|a|t|<?xml version="1.0"?><a  b="ë"/>`},
}, {
	name: "arrays", refusal: "text[]", stops: "no certain bytes",
	create: "CREATE TABLE $t (id serial PRIMARY KEY, $labels, payload text[]); INSERT INTO $t (payload) VALUES (ARRAY['a', 'b'])",
	want:   []string{"1|o|a|t|{a,b}"},
}, {
	name: "partitioned", refusal: "no column seq",
	create: `CREATE TABLE $t (id text, $labels, payload text, created_at timestamptz DEFAULT now()) PARTITION BY LIST (type);
		CREATE TABLE part_t PARTITION OF $t FOR VALUES IN ('t'); CREATE TABLE part_other PARTITION OF $t DEFAULT; INSERT INTO $t (id, type) VALUES ('1', 'u')`,
	write: "INSERT INTO $t (id) VALUES ('2')",
	want:  []string{"1|o|a|u|", "2|o|a|t|"},
}, {
	name: "inherited", refusal: "heir is unlogged",
	create: "CREATE TABLE $t (id text, $labels, payload text); CREATE UNLOGGED TABLE heir () INHERITS ($t); INSERT INTO heir (id) VALUES ('1')",
	write:  "INSERT INTO $t (id) VALUES ('2')",
	want:   []string{"1|o|a|t|", "2|o|a|t|"},
}, {
	name: "ruled", refusal: "the rule keep", stops: "the rule keep",
	create: "CREATE TABLE $t (id serial PRIMARY KEY, $labels, payload text); CREATE RULE keep AS ON DELETE TO $t DO INSTEAD NOTHING; INSERT INTO $t DEFAULT VALUES",
	want:   []string{"1|o|a|t|"},
}, {
	name: "triggered", refusal: "the trigger keep",
	create: `CREATE TABLE $t (id serial PRIMARY KEY, $labels, payload text); CREATE FUNCTION keep() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NEW; END';
		CREATE TRIGGER keep BEFORE DELETE ON $t FOR EACH ROW EXECUTE FUNCTION keep(); INSERT INTO $t DEFAULT VALUES`,
	want: []string{"1|o|a|t|"},
}, {
	name: "published", refusal: "replica identity",
	create: "CREATE TABLE $t (id text, $labels, payload text, at timestamp); CREATE PUBLICATION debezium FOR TABLE $t; INSERT INTO $t (id) VALUES ('1')",
	want:   []string{"1|o|a|t|"},
}, {
	name: "cached", refusal: "has a cache",
	create: "CREATE TABLE $t (id text, $labels, payload text, seq bigint GENERATED ALWAYS AS IDENTITY (CACHE 50)); INSERT INTO $t (id) VALUES ('1')",
	want:   []string{"1|o|a|t|"},
}}

func unhexed(uuid string) string { return fmt.Sprintf("x'%s'", strings.ReplaceAll(uuid, "-", "")) }

var mysqlTables = []foreignTable{{
	name: "hibernate",
	create: "CREATE TABLE $t (id binary(16) PRIMARY KEY, aggregatetype varbinary(99), aggregateid binary(16), type enum('Placed'), payload longblob);" +
		"INSERT INTO $t VALUES (" + unhexed(uuid1) + ", 'o', " + unhexed(timed) + ", 'Placed', x'00ff41')",
	want: []string{uuid1 + "|o|" + timed + "|Placed|\x00\xffA"},
}, {
	name: "swapped", refusal: "swapped bytes", stops: "swapped bytes",
	create: "CREATE TABLE $t (id binary(16) PRIMARY KEY, $labels, payload text, $seq); INSERT INTO $t (id) VALUES (x'" + swapped + "')",
	want:   []string{timed + "|o|a|t|"},
}, {
	name: "OutboxMessages",
	create: "CREATE TABLE $t (Id char(36) CHARACTER SET ascii PRIMARY KEY, AggregateType text CHARACTER SET latin1, AggregateId varchar(99) CHARACTER SET utf16," +
		"`Type` varchar(99) CHARACTER SET utf32, Payload text CHARACTER SET latin1, CreatedAt datetime(6)); INSERT INTO $t VALUES ('" + uuid1 + "', 'é', '😀', 'ë', 'Zoë €', now())",
	want: []string{uuid1 + "|é|😀|ë|Zoë €"},
}, {
	name: "wide", refusal: "its payload seems to be body",
	create: "CREATE TABLE $t (id varchar(9) CHARACTER SET utf16, $labels, body text CHARACTER SET utf16) CHARSET latin1; INSERT INTO $t (id, body) VALUES ('é', '😀')",
	want:   []string{"é|o|a|t|😀"},
}, {
	name: "zerofill",
	create: `CREATE TABLE $t (id int(5) ZEROFILL AUTO_INCREMENT PRIMARY KEY, $labels, payload text /*M! COMPRESSED */);
		INSERT INTO $t (payload) VALUES (REPEAT('ab', 500))`,
	want: []string{"00001|o|a|t|" + strings.Repeat("ab", 500)},
}, {
	name: "bits", refusal: "bit(8)", stops: "no certain bytes",
	create: "CREATE TABLE $t (id bit(8), $labels, payload json, $seq); INSERT INTO $t (id, payload) VALUES (65, '{\"a\": 1}')",
	want:   []string{`65|o|a|t|{"a": 1}`},
}, {
	name: "bit_flag", refusal: "is_sent marks rows", stops: "is_sent marks rows",
	create: "CREATE TABLE $t (id serial, $labels, payload text, is_sent bit(1) NOT NULL DEFAULT 0); INSERT INTO $t (is_sent) VALUES (1), (0)",
	want:   []string{"2|o|a|t|"},
}, {
	name: "myisam", refusal: "MyISAM", stops: "MyISAM",
	create: "CREATE TABLE $t (id serial, $labels, payload text) ENGINE = MyISAM; INSERT INTO $t () VALUES ()",
	want:   []string{"1|o|a|t|"},
}, {
	name:   "partitioned",
	create: "CREATE TABLE $t (id int PRIMARY KEY, $labels, payload text) PARTITION BY HASH (id) PARTITIONS 3; INSERT INTO $t (id) VALUES (2), (3)",
	write:  "INSERT INTO $t (id) VALUES (1)",
	want:   []string{"2|o|a|t|", "3|o|a|t|", "1|o|a|t|"},
}, {
	name:   "versioned",
	create: "CREATE TABLE $t (id varchar(9) PRIMARY KEY, $labels, payload text) /*M! WITH SYSTEM VERSIONING */; INSERT INTO $t (id) VALUES ('0'), ('1'); DELETE FROM $t WHERE id = '0'",
	write:  "INSERT INTO $t (id) VALUES ('2')",
	want:   []string{"1|o|a|t|", "2|o|a|t|"},
}, {
	name: "triggered", refusal: "the trigger keep",
	create: `CREATE TABLE $t (id serial, $labels, payload text); CREATE TRIGGER keep BEFORE DELETE ON $t FOR EACH ROW SIGNAL SQLSTATE '45000';
		GRANT TRIGGER ON $t TO $node; INSERT INTO $t () VALUES ()`,
	want: []string{"1|o|a|t|"},
}}
