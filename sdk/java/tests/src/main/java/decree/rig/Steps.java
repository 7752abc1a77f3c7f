package decree.rig;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.PreparedStatement;
import java.sql.Statement;
import java.util.Set;
import javax.sql.DataSource;

/** Has a test see each call by which a pool's connections reach their database, before and after it. */
public final class Steps {
  private static final Set<Class<?>> FOLLOWED = Set.of(Connection.class, Statement.class, PreparedStatement.class);

  /** Hears of a step, which is a statement's text or a method's name. */
  public interface Observer {
    void on(String step, boolean done) throws Exception;
  }

  private Steps() { }

  public static DataSource of(DataSource pool, Observer observer) {
    return (DataSource) follow(DataSource.class, pool, "", observer);
  }

  private static Object follow(Class<?> type, Object target, String prepared, Observer observer) {
    return Proxy.newProxyInstance(Steps.class.getClassLoader(), new Class<?>[] {type}, (proxy, method, args) -> {
      String name = method.getName();
      String text = args != null && args[0] instanceof String sql ? sql : prepared;
      boolean step = name.startsWith("execute") || Set.of("commit", "rollback", "setAutoCommit", "getConnection").contains(name);
      if (step) {
        observer.on(text.isEmpty() ? name : text, false);
      }
      Object value;
      try {
        value = method.invoke(target, args);
      } catch (InvocationTargetException e) {
        throw e.getCause();
      }
      if (step && !name.equals("getConnection")) {
        observer.on(text.isEmpty() ? name : text, true);
      }
      return FOLLOWED.contains(method.getReturnType()) ? follow(method.getReturnType(), value, text, observer) : value;
    });
  }
}
