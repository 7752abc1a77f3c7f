/**
 * Decree's client, and a Jakarta Transactions manager whose log is the cluster's.
 *
 * <p>Start with {@link decree.DecreeClient} and {@link decree.DecreeTransactionManager}. An outcome that is not known is never
 * reported as a rollback, and no branch is prepared that the nodes could not finish.
 */
package decree;
