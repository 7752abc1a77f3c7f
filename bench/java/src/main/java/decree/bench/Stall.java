package decree.bench;

import java.lang.reflect.InvocationTargetException;
import java.lang.reflect.Proxy;
import java.sql.Connection;
import java.sql.Statement;
import java.util.concurrent.atomic.AtomicInteger;

/** Stops a transaction once both of its branches are prepared, and says so, so that the application can be killed there. */
final class Stall {
  private final AtomicInteger prepared = new AtomicInteger();

  <T> T around(Class<T> type, Object target) {
    return type.cast(Proxy.newProxyInstance(Stall.class.getClassLoader(), new Class<?>[] {type}, (proxy, method, args) -> {
      Object value;
      try {
        value = method.invoke(target, args);
      } catch (InvocationTargetException e) {
        throw e.getCause();
      }
      boolean prepares = method.getName().equals("prepare") || method.getName().equals("execute") && String.valueOf(args[0]).startsWith("PREPARE");
      if (prepares && prepared.incrementAndGet() == Bank.SIDES.size()) {
        System.out.println("prepared");
        Thread.currentThread().join();
      }
      Class<?> result = method.getReturnType();
      return result == Connection.class || result == Statement.class ? around(result, value) : value;
    }));
  }
}
