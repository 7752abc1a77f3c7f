package decree;

import java.lang.reflect.InvocationHandler;
import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Method;
import java.lang.reflect.Proxy;
import java.sql.CallableStatement;
import java.sql.Connection;
import java.sql.DatabaseMetaData;
import java.sql.PreparedStatement;
import java.sql.ResultSet;
import java.sql.SQLException;
import java.sql.Statement;
import java.util.Set;

/** Stands for a connection, and for each statement and result that comes of it, so that no way leads around its interceptor but unwrap. */
final class JdbcProxy implements InvocationHandler {
  private static final Set<Class<?>> FOLLOWED =
      Set.of(Statement.class, PreparedStatement.class, CallableStatement.class, ResultSet.class, DatabaseMetaData.class);

  /** Sees each call on the driver's objects. */
  interface Interceptor {
    Object intercept(Object target, Method method, Object[] args) throws SQLException;
  }

  private final Object target;
  private final Interceptor interceptor;
  private final Object connection;
  private final Object parent;

  private JdbcProxy(Object target, Interceptor interceptor, Object connection, Object parent) {
    this.target = target;
    this.interceptor = interceptor;
    this.connection = connection;
    this.parent = parent;
  }

  /** Marks these connections, so that a data source in front of one of Decree's does not enlist them again. */
  interface Guarded extends Connection { }

  static Connection of(Connection target, Interceptor interceptor) {
    return (Connection) proxy(Guarded.class, new JdbcProxy(target, interceptor, null, null));
  }

  private static Object proxy(Class<?> type, JdbcProxy handler) {
    return Proxy.newProxyInstance(JdbcProxy.class.getClassLoader(), new Class<?>[] {type}, handler);
  }

  static Object forward(Object target, Method method, Object[] args) throws SQLException {
    try {
      return method.invoke(target, args);
    } catch (InvocationTargetException e) {
      if (e.getCause() instanceof RuntimeException unchecked) {
        throw unchecked;
      }
      if (e.getCause() instanceof Error error) {
        throw error;
      }
      throw (SQLException) e.getCause(); // JDBC declares nothing else
    } catch (IllegalAccessException e) {
      throw new IllegalStateException(e);
    }
  }

  /** Whether a call has the server run a statement. */
  static boolean executes(Object target, Method method) {
    String name = method.getName();
    return target instanceof Statement
        ? name.startsWith("execute") : name.equals("updateRow") || name.equals("insertRow") || name.equals("deleteRow");
  }

  @Override
  public Object invoke(Object proxy, Method method, Object[] args) throws SQLException {
    String name = method.getName();
    if (method.getDeclaringClass() == Object.class) {
      return name.equals("equals") ? (Object) (proxy == args[0]) : forward(target, method, args);
    }
    if (method.getDeclaringClass() == java.sql.Wrapper.class && ((Class<?>) args[0]).isInstance(proxy)) {
      return name.equals("unwrap") ? proxy : (Object) true;
    }
    Class<?> type = method.getReturnType();
    if (type == Connection.class) {
      return connection;
    }
    if (name.equals("getStatement") && parent instanceof Statement) {
      return parent;
    }
    Object value = interceptor.intercept(target, method, args);
    if (value == null || !FOLLOWED.contains(type)) {
      return value;
    }
    return proxy(type, new JdbcProxy(value, interceptor, connection == null ? proxy : connection, proxy));
  }
}
