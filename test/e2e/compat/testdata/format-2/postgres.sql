CREATE TABLE IF NOT EXISTS "outbox" (
  id uuid NOT NULL DEFAULT gen_random_uuid(),
  aggregatetype varchar(255) NOT NULL,
  aggregateid varchar(255) NOT NULL,
  type varchar(255) NOT NULL,
  payload jsonb,
  seq bigint GENERATED ALWAYS AS IDENTITY,
  created_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (seq)
);
CREATE TABLE IF NOT EXISTS "outbox_dead" (
  id text,
  aggregatetype text,
  aggregateid text,
  type text,
  payload text,
  seq bigint NOT NULL,
  created_at timestamptz NOT NULL DEFAULT now(),
  error text,
  dead_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (seq, dead_at)
);
CREATE TABLE decree_barrier (
  gid varchar(128), branch_id varchar(128), state varchar(16) NOT NULL DEFAULT 'new',
  first_result bytea, second_result bytea, changed_at timestamptz NOT NULL DEFAULT now(),
  PRIMARY KEY (gid, branch_id));
CREATE INDEX decree_barrier_changed_at ON decree_barrier (changed_at);
INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', '17', 'placed', '"placed"');
INSERT INTO decree_barrier VALUES
  ('done', '01', 'done', 'first', NULL, now()),
  ('refused', '01', 'refused', 'first', NULL, now()),
  ('undone', '01', 'undone', 'first', 'second', now()),
  ('reserved', '01', 'reserved', 'first', NULL, now()),
  ('confirmed', '01', 'confirmed', 'first', 'second', now()),
  ('handled', 'inbox:billing', 'done', NULL, NULL, now());
