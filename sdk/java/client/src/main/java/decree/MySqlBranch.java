package decree;

import java.sql.SQLException;
import java.util.List;
import java.util.Set;

/** A branch in MySQL or MariaDB. Its queries are those of internal/sql/xa. MariaDB skips a comment for MySQL 8, and MySQL one with an M. */
final class MySqlBranch extends Branch {
  private static final String FLAW = "CASE WHEN CONCAT(@@read_only) NOT IN ('0', 'OFF') THEN '/read_only' "
      + "WHEN @@innodb_flush_log_at_trx_commit NOT IN (1, 3) THEN '/innodb_flush_log_at_trx_commit' "
      + "/*!80029 WHEN @@log_bin AND @@sync_binlog <> 1 THEN '/sync_binlog' "
      + "WHEN NOT @@xa_detach_on_prepare THEN '/xa_detach_on_prepare=OFF' */ ELSE '' END";
  private static final String IDENTIFY = "SELECT CONCAT(identity, '/', DATABASE()), " + FLAW + ", CURRENT_USER(), "
      + "CONCAT('' /*M! , @@global.server_id */ /*!80000 , @@server_uuid */), IF(@@log_bin, '1', '0') FROM decree_identity";
  /** Anybody's KILL can end a prepare's wait for a replica with no error, so where there is such a wait a node has to confirm the vote. */
  private static final String CERTAIN = "IF(0 /*M! OR @@rpl_semi_sync_master_enabled */, '0', '1')";
  private static final String PREPARED = "SELECT " + FLAW + ", CONCAT('' /*M! , COALESCE(NULLIF(@@last_gtid, ''), 'none') */ "
      + "/*!80000 , IF(@@gtid_mode = 'ON', "
      + "COALESCE(REGEXP_SUBSTR(@@global.gtid_executed, CONCAT(@@server_uuid, '[^,]*')), ''), '') */), " + CERTAIN;
  /**
   * Has MariaDB take a branch from its connection within the prepare, as MySQL does. Otherwise a frozen application keeps its
   * branch from recovery, and a commit that races the connection's end reports success and commits nothing.
   */
  private static final String DETACH = "/*M! SET STATEMENT pseudo_slave_mode = 1 FOR */ ";
  private static final int MAX_POSITION_BYTES = 256;
  /** The server has no such branch, or MariaDB has rolled back one that wrote nothing. */
  private static final Set<Integer> GONE = Set.of(1397, 1402);

  /** ENDED is after XA END. PREPARED is also for a prepare whose answer was lost. */
  private enum State { IDLE, ACTIVE, ENDED, PREPARED }

  private State state = State.IDLE;
  private String id;
  private String role;
  private boolean replicated;

  MySqlBranch(Work work, DecreeDataSource source, Resource resource, Session session) {
    super(work, source, resource, session);
  }

  @Override
  void begin(String isolation) throws SQLException {
    session.connection.setAutoCommit(true); // or the query would start a local transaction, in which no branch can start
    List<String> row = identify(IDENTIFY);
    role = row.get(2);
    replicated = row.get(4).equals("1");
    BranchId named = work.nameBranch(resource, role);
    id = named.literal();
    vote.put("number", named.number()).put("server", row.get(3));
    // A driver that connects anew keeps this, so that nothing commits by itself even if the SDK has not seen the error.
    session.connection.setAutoCommit(false);
    state = State.ACTIVE;
    if (!isolation.isEmpty()) {
      session.execute("SET TRANSACTION ISOLATION LEVEL " + isolation);
    }
    session.execute("XA START " + id);
  }

  @Override
  void beforeRisk() {
    // Within a branch, the server refuses whatever would end it.
  }

  @Override
  void wrapUp() throws SQLException {
    session.execute("XA END " + id);
    state = State.ENDED;
  }

  /** A driver cancels by a KILL, which on MariaDB also ends the wait for a replica of other sessions' commits. */
  @Override
  void prepare() throws SQLException {
    state = State.PREPARED;
    session.stopCancelling();
    session.execute(DETACH + "XA PREPARE " + id);
    if (replicated) { // if the server has been demoted meanwhile, its successor may never get the prepare
      List<String> row = session.row(PREPARED);
      admit(vote.get("identity").asText(), row.get(0), role);
      vote.put("certain", row.get(2).equals("1"));
      if (row.get(1).length() <= MAX_POSITION_BYTES) {
        vote.put("position", row.get(1));
      }
    }
  }

  @Override
  void commitAlone() throws SQLException {
    session.execute("XA COMMIT " + id + " ONE PHASE");
    state = State.IDLE;
  }

  @Override
  void finish(Verdict verdict) throws SQLException {
    if (state == State.IDLE || state == State.PREPARED && verdict == Verdict.WAIT) {
      return;
    }
    if (state == State.ACTIVE) {
      try {
        session.execute("XA END " + id);
      } catch (SQLException e) {
        Log.debug("XA END fails after a deadlock, and the rollback still works", e);
      }
    }
    if (state == State.PREPARED) { // or the server refuses to finish a detached branch; XA END has shown that no other work is pending
      session.connection.setAutoCommit(true);
    }
    try {
      session.execute((state == State.PREPARED && verdict == Verdict.COMMIT ? "XA COMMIT " : "XA ROLLBACK ") + id);
    } catch (SQLException e) {
      if (state != State.PREPARED || !GONE.contains(e.getErrorCode())) {
        throw e;
      }
    }
  }
}
