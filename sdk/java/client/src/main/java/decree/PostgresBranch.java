package decree;

import java.sql.Connection;
import java.sql.SQLException;
import java.util.List;

/** A branch in PostgreSQL. Its queries are those of internal/sql/xa, which explains them. */
final class PostgresBranch extends Branch {
  /** Has the transaction's end wait for the disk and the standbys, whatever the session has chosen. */
  static final String SYNCHRONOUS =
      "CASE WHEN current_setting('synchronous_commit') = 'remote_apply' THEN '' ELSE set_config('synchronous_commit', 'on', true) END";
  private static final String FLAW =
      "CASE WHEN pg_is_in_recovery() THEN '/standby' WHEN current_setting('fsync') = 'off' THEN '/fsync=off' ELSE '' END";
  private static final String SERVER = "CASE WHEN pg_is_in_recovery() THEN '' ELSE concat(left(pg_walfile_name(pg_current_wal_insert_lsn()), 8), "
      + "'/', (extract(epoch FROM pg_postmaster_start_time()) * 1000)::int8) END";
  /** Tells one run of one database from any other, at less cost than its identity. */
  private static final String INSTANCE =
      "concat(pg_postmaster_start_time(), inet_server_port(), pg_relation_filepath('pg_catalog.pg_class'), " + FLAW + ")";
  private static final String IDENTIFY = "SELECT concat(system_identifier, '/', d.oid), " + FLAW + ", current_user::text, " + INSTANCE
      + ", current_setting('max_prepared_transactions') FROM pg_control_system(), pg_database d WHERE d.datname = current_database()";
  /** A cancel can end a prepare's wait for a standby with no error, so where there is such a wait a node has to confirm the vote. */
  private static final String CERTAIN = "(current_setting('synchronous_standby_names') = '')::int::text";
  /** The position is behind the branch's writes and before its prepare, so that after a fail-over the nodes can tell whether its xid means it. */
  private static final String STANDING = "SELECT current_user::text, concat(current_setting('decree.branch', true)), "
      + "concat(current_user = session_user), concat(pg_current_xact_id_if_assigned()), " + INSTANCE + ", " + SERVER
      + ", CASE WHEN pg_is_in_recovery() THEN '' ELSE concat(pg_current_wal_insert_lsn() - '0/0') END, " + CERTAIN + ", " + SYNCHRONOUS;
  /** A write to a foreign table takes no xid, but does take a lock. */
  private static final String WRITE_LOCKS =
      "SELECT count(*)::text FROM pg_locks WHERE pid = pg_backend_pid() AND locktype = 'relation' AND mode <> 'AccessShareLock'";
  private static final String NO_SUCH_BRANCH = "42704";

  /** What an identity query has found. */
  record Admission(String instance, String identity) { }

  private boolean marked;
  private boolean readOnly;
  private String role;
  /** Set before the prepare is sent, since its answer may be lost. */
  private BranchId prepared;

  PostgresBranch(Work work, DecreeDataSource source, Resource resource, Session session) {
    super(work, source, resource, session);
  }

  @Override
  void begin(String isolation) throws SQLException {
    Admission known = source.admitted.get(physical());
    if (known == null || !known.identity.equals(resource.identity())) {
      session.connection.setAutoCommit(true); // or the query would fix the transaction's snapshot
      identify();
    }
    session.connection.setAutoCommit(false);
    if (!isolation.isEmpty()) {
      session.execute("SET TRANSACTION ISOLATION LEVEL " + isolation);
    }
  }

  private Connection physical() throws SQLException {
    return session.connection.unwrap(Connection.class);
  }

  private void identify() throws SQLException {
    List<String> row = identify(IDENTIFY);
    if (row.get(4).equals("0")) {
      throw new Failure("wrong_resource", resource.name() + ": max_prepared_transactions must be above 0; see decree doctor", null);
    }
    role = row.get(2);
    source.admitted.put(physical(), new Admission(row.get(3), row.get(0)));
  }

  /** The setting ends with the transaction, and so tells at the prepare that it is still this one. The driver would begin another in silence. */
  @Override
  void beforeRisk() throws SQLException {
    if (!marked) {
      session.execute("SET LOCAL decree.branch = 'open'");
      marked = true;
    }
  }

  /** In a failed transaction, PREPARE TRANSACTION rolls back and reports no error. A query does report one. */
  @Override
  void wrapUp() throws SQLException {
    List<String> row = session.row(STANDING);
    role = row.get(0);
    if (marked && !row.get(1).equals("open")) {
      throw new Failure("refused", resource.name() + ": a statement ended the transaction; what came before it is outside Decree's control", null);
    }
    vote.put("server", row.get(5)).put("position", row.get(6)).put("certain", row.get(7).equals("1"));
    if (row.get(3).isEmpty()) {
      readOnly = session.row(WRITE_LOCKS).get(0).equals("0");
    } else {
      vote.put("xid", row.get(3));
    }
    boolean sameRole = row.get(2).equals("t");
    if (!sameRole) { // the branch belongs to the role that prepares it; deferred triggers still run as the application's choice
      session.execute("SET CONSTRAINTS ALL IMMEDIATE; SET LOCAL role TO DEFAULT");
    }
    // Behind a pooler, one connection may lead to another server in each transaction.
    Admission known = source.admitted.get(physical());
    if (sameRole && known != null && known.instance.equals(row.get(4))) {
      admit(known.identity, "", role);
    } else {
      identify();
    }
  }

  /** Leaves a read-only branch open until its verdict, since it may have a NOTIFY to send. */
  @Override
  void prepare() throws SQLException {
    BranchId id = work.nameBranch(resource, role);
    vote.put("number", id.number()).put("read_only", readOnly);
    if (!readOnly) {
      prepared = id;
      session.execute("PREPARE TRANSACTION " + id.literal());
    }
  }

  @Override
  void commitAlone() throws SQLException {
    session.execute("COMMIT");
  }

  @Override
  void finish(Verdict verdict) throws SQLException {
    if (session.connection.getAutoCommit()) { // it never began
      return;
    }
    // This also comes before auto-commit is turned on, which would commit a branch whose prepare was never sent.
    if (readOnly && verdict == Verdict.COMMIT) {
      session.connection.commit();
    } else {
      session.connection.rollback();
    }
    if (prepared == null || verdict == Verdict.WAIT) {
      return;
    }
    session.connection.setAutoCommit(true);
    try {
      session.execute((verdict == Verdict.COMMIT ? "COMMIT" : "ROLLBACK") + " PREPARED " + prepared.literal());
    } catch (SQLException e) {
      if (!NO_SUCH_BRANCH.equals(e.getSQLState())) {
        throw e;
      }
    }
  }
}
