CREATE TABLE IF NOT EXISTS `outbox` (
  id varchar(128) NOT NULL DEFAULT (UUID()),
  aggregatetype varchar(255) NOT NULL,
  aggregateid varchar(255) NOT NULL,
  type varchar(255) NOT NULL,
  payload json,
  seq bigint NOT NULL AUTO_INCREMENT,
  created_at timestamp(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6),
  PRIMARY KEY (seq)
) ENGINE = InnoDB CHARSET = utf8mb4;
CREATE TABLE IF NOT EXISTS `outbox_dead` (
  id text,
  aggregatetype text,
  aggregateid text,
  type text,
  payload longblob,
  seq bigint NOT NULL,
  created_at timestamp(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6),
  error text,
  dead_at timestamp(6) NOT NULL DEFAULT CURRENT_TIMESTAMP(6),
  PRIMARY KEY (seq, dead_at)
) ENGINE = InnoDB CHARSET = utf8mb4;
CREATE TABLE decree_barrier (
  gid varbinary(128), branch_id varbinary(128), state varchar(16) NOT NULL DEFAULT 'new',
  first_result mediumblob, second_result mediumblob, changed_at datetime(6) NOT NULL,
  PRIMARY KEY (gid, branch_id), KEY (changed_at)) ENGINE = InnoDB;
INSERT INTO outbox (aggregatetype, aggregateid, type, payload) VALUES ('order', '17', 'placed', '"placed"');
INSERT INTO decree_barrier VALUES
  ('done', '01', 'done', 'first', NULL, now()),
  ('refused', '01', 'refused', 'first', NULL, now()),
  ('undone', '01', 'undone', 'first', 'second', now()),
  ('reserved', '01', 'reserved', 'first', NULL, now()),
  ('confirmed', '01', 'confirmed', 'first', 'second', now()),
  ('handled', 'inbox:billing', 'done', NULL, NULL, now());
