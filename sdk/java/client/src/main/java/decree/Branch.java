package decree;

import com.fasterxml.jackson.databind.node.ObjectNode;
import java.sql.Connection;
import java.sql.SQLException;
import java.util.List;
import java.util.Objects;
import java.util.Optional;

/**
 * A transaction in one database. The SDK sends the statements of two-phase commit itself. The drivers' XAResources would not do:
 * PostgreSQL's spells ids in base64 and votes yes in a failed transaction, MariaDB's leaves a prepared branch attached to its
 * connection, and none lets its connection be checked against the database that the nodes would recover.
 */
abstract sealed class Branch permits PostgresBranch, MySqlBranch {
  final Work work;
  final DecreeDataSource source;
  final Session session;
  final ObjectNode vote;
  Resource resource;
  private volatile boolean suspect;

  Branch(Work work, DecreeDataSource source, Resource resource, Session session) {
    this.work = work;
    this.source = source;
    this.resource = resource;
    this.session = session;
    this.vote = Json.object().put("resource", resource.name()).put("certain", true).put("identity", resource.identity());
  }

  /** Checks that the nodes can recover the branch, and starts it. The isolation is a level's words, or empty. */
  abstract void begin(String isolation) throws SQLException;

  /** Precedes a call of the application's that may end the transaction unseen. */
  abstract void beforeRisk() throws SQLException;

  /** Follows the application's last statement, and makes sure that the transaction is sound. */
  abstract void wrapUp() throws SQLException;

  abstract void prepare() throws SQLException;

  /** Commits in one phase. */
  abstract void commitAlone() throws SQLException;

  /** Applies a verdict. It returns only if the connection is then outside of any transaction. */
  abstract void finish(Verdict verdict) throws SQLException;

  /** Gives a connection for the application. */
  final Connection handle() {
    return Handle.on(session, this::beforeRisk, () -> source.refuseInAnother(work));
  }

  /** An untrusted connection may lead to a former primary, and a pool that kept it would fail for good. */
  final void end(Verdict verdict, boolean trusted) {
    session.end(() -> {
      finish(verdict);
      return trusted && !suspect && !session.errors.suggestOutage();
    });
  }

  /** Has to pass before the prepare, since the nodes would never find a branch in another database. */
  final void admit(String identity, String flaw, String role) {
    if (resource.objection(identity, "", role).isPresent()) {
      resource = work.cluster.freshResource(resource.name(), work.deadline);
    }
    Optional<Failure> objection = resource.objection(identity, flaw, role);
    if (objection.isPresent()) {
      suspect = true;
      throw objection.get();
    }
    vote.put("identity", identity);
  }

  /** Runs a query whose first columns are those of {@link #admit}. */
  final List<String> identify(String query) throws SQLException {
    try {
      List<String> row = session.row(query);
      admit(row.get(0), row.get(1), row.get(2));
      return row;
    } catch (SQLException e) {
      if (!Failure.kindOf(e).equals("refused")) {
        throw e;
      }
      throw new Failure("wrong_resource",
          "the connection is to another database than the nodes know as " + resource.name() + ", or cannot start a branch there: "
              + e.getMessage(), e);
    }
  }

  final Failure blame(SQLException error) {
    Failure failure = Failure.of(resource.name(), Objects.requireNonNullElse(session.errors.behind(error), error));
    suspect |= failure.kind.equals("unavailable");
    return failure;
  }
}
