package decree;

import java.time.Duration;

/** A way to commit a transaction's work through the cluster. */
sealed interface Attempt permits OneRoundAttempt, OpenAttempt {
  Duration RENEW_INTERVAL = Duration.ofMillis(500);

  BranchId nameBranch(Resource resource, String role);

  /** Commits sealed work, and settles its fate if it learns that. It throws a Failure only before {@link Work#decide}. */
  Result commit();

  /** Tells the cluster, if that has to know, that the work has rolled back. The failure may be null. */
  void abort(Failure why);
}
