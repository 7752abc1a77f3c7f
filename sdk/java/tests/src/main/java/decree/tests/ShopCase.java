package decree.tests;

import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertTrue;

import decree.DecreeTransaction;
import decree.DecreeTransactionManager;
import decree.rig.Shop;
import decree.rig.Store;
import jakarta.transaction.Synchronization;
import java.sql.SQLException;
import java.util.Map;
import java.util.concurrent.Callable;
import java.util.function.Consumer;
import java.util.function.UnaryOperator;
import java.util.stream.Collectors;
import java.util.stream.Stream;
import javax.sql.DataSource;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.Timeout;

/** A test with a manager of its own. It must leave no transaction, branch or connection behind. */
@Timeout(120)
abstract class ShopCase {
  final DecreeTransactionManager manager = new DecreeTransactionManager(Shop.CLIENT);
  final Map<Store, DataSource> sources = sourcesOf(manager, pool -> pool);
  final DataSource orders = sources.get(Store.POSTGRES);
  final DataSource billing = sources.get(Store.MARIADB);

  static Map<Store, DataSource> sourcesOf(DecreeTransactionManager manager, UnaryOperator<DataSource> wrap) {
    return Stream.of(Store.values())
        .collect(Collectors.toMap(store -> store, store -> manager.dataSource(store.resource, wrap.apply(Shop.pool(store)))));
  }

  /** Moves 30 from orders to billing. */
  static void transfer(Map<Store, DataSource> sources, Store billing, int id) throws SQLException {
    Store.update(sources.get(Store.POSTGRES), Store.add(id, -30));
    Store.update(sources.get(billing), Store.add(id, 30));
  }

  void transfer(int id) throws SQLException {
    transfer(sources, Store.MARIADB, id);
  }

  static void assertMentions(String words, Throwable error) {
    assertTrue(String.valueOf(error.getMessage()).contains(words), error::toString);
  }

  static Synchronization synchronization(Callable<?> before, Consumer<Integer> after) {
    return new Synchronization() {
      @Override
      public void beforeCompletion() {
        try {
          before.call();
        } catch (Exception e) {
          throw new IllegalStateException(e);
        }
      }

      @Override
      public void afterCompletion(int status) {
        after.accept(status);
      }
    };
  }

  @AfterEach
  void leavesNothingBehind() throws Exception {
    DecreeTransaction left = manager.suspend();
    if (left != null) {
      left.rollback();
    }
    assertNull(left);
    Shop.expectSettled();
  }
}
