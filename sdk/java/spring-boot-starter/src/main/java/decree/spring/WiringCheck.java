package decree.spring;

import decree.DecreeDataSource;
import java.sql.SQLException;
import java.util.List;
import java.util.stream.Stream;
import javax.sql.DataSource;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.transaction.TransactionManager;
import org.springframework.transaction.annotation.TransactionManagementConfigurer;
import org.springframework.transaction.support.ResourceTransactionManager;

/** Stops an application whose transactions would silently leave a database out. */
record WiringCheck(ListableBeanFactory beans, DecreeProperties properties) implements SmartInitializingSingleton {
  @Override
  public void afterSingletonsInstantiated() {
    checkBeanNames();
    checkManagers();
  }

  private void checkBeanNames() {
    List<String> sources = List.of(beans.getBeanNamesForType(DataSource.class));
    Stream.concat(properties.resources().keySet().stream(), properties.localDataSources().stream()).forEach(name -> {
      if (!sources.contains(name)) {
        throw new IllegalStateException("decree.resources or decree.local-data-sources has " + name + ", but the data sources' beans are " + sources);
      }
    });
  }

  private void checkManagers() {
    beans.getBeansOfType(ResourceTransactionManager.class).forEach((name, manager) -> {
      if (manager.getResourceFactory() instanceof DataSource source && isEnlisted(source)) {
        throw new IllegalStateException("the transaction manager " + name + " would commit its database apart from the others; "
            + "remove that bean, or list its data source in decree.local-data-sources");
      }
    });
    TransactionManagementConfigurer configurer = beans.getBeanProvider(TransactionManagementConfigurer.class).getIfUnique();
    TransactionManager chosen =
        configurer == null ? beans.getBeanProvider(TransactionManager.class).getIfUnique() : configurer.annotationDrivenTransactionManager();
    if (!(chosen instanceof IsolatingTransactionManager)) {
      throw new IllegalStateException("@Transactional would not use Decree, and so would not be atomic; of the transaction managers "
          + List.of(beans.getBeanNamesForType(TransactionManager.class)) + ", none of your own may be the default or be named transactionManager");
    }
  }

  static boolean isEnlisted(DataSource source) {
    try {
      return source.isWrapperFor(DecreeDataSource.class);
    } catch (SQLException e) {
      throw new IllegalStateException("a data source does not tell what it wraps", e);
    }
  }
}
