package decree.spring;

import decree.DecreeDataSource;
import decree.DecreeTransactionManager;
import decree.RefusedException;
import javax.sql.DataSource;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.config.BeanPostProcessor;

/** Has every data source take part in transactions. Under JTA, one that was left out would commit each statement by itself. */
final class DataSourceEnlister implements BeanPostProcessor {
  private final ObjectProvider<DecreeTransactionManager> manager;
  private final ObjectProvider<DecreeProperties> properties;

  DataSourceEnlister(ObjectProvider<DecreeTransactionManager> manager, ObjectProvider<DecreeProperties> properties) {
    this.manager = manager;
    this.properties = properties;
  }

  @Override
  public Object postProcessAfterInitialization(Object bean, String name) {
    if (!(bean instanceof DataSource pool) || bean instanceof DecreeDataSource || properties.getObject().leavesAlone(name)) {
      return bean;
    }
    try {
      return manager.getObject().dataSource(properties.getObject().resourceOf(name), pool);
    } catch (RefusedException e) {
      throw new IllegalStateException(e.getMessage() + "; set decree.resources." + name
          + " to the name under which the nodes know this bean's database, or list the bean in decree.local-data-sources", e);
    }
  }
}
