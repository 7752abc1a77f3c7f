package decree.spring;

import decree.DecreeDataSource;
import java.sql.SQLException;
import java.util.List;
import java.util.stream.Stream;
import javax.sql.DataSource;
import org.springframework.beans.factory.BeanFactoryUtils;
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
    checkDataSources();
    checkManagers();
  }

  private void checkBeanNames() {
    List<String> sources = List.of(BeanFactoryUtils.beanNamesForTypeIncludingAncestors(beans, DataSource.class));
    Stream.concat(properties.resources().keySet().stream(), properties.localDataSources().stream()).forEach(name -> {
      if (!sources.contains(name)) {
        throw new IllegalStateException("decree.resources or decree.local-data-sources has " + name + ", but the data sources' beans are " + sources);
      }
    });
  }

  private void checkDataSources() {
    BeanFactoryUtils.beansOfTypeIncludingAncestors(beans, DataSource.class, false, true).forEach((name, source) -> {
      if (!properties.leavesAlone(name) && !isEnlisted(source)) {
        throw new IllegalStateException("the data source " + name + " was made before the starter could enlist it, as happens if a post-processor "
            + "or an advisor needs it; inject it there as an ObjectProvider, or list it in decree.local-data-sources");
      }
    });
  }

  private void checkManagers() {
    beans.getBeansOfType(TransactionManager.class).forEach((name, manager) -> {
      if (manager instanceof ResourceTransactionManager own && own.getResourceFactory() instanceof DataSource source && isEnlisted(source)) {
        throw new IllegalStateException("the transaction manager " + name + " would commit its database apart from the others; "
            + "remove that bean, or list its data source in decree.local-data-sources");
      }
    });
    beans.getBeansOfType(TransactionManagementConfigurer.class).forEach((name, configurer) -> {
      if (!(configurer.annotationDrivenTransactionManager() instanceof IsolatingTransactionManager)) {
        throw new IllegalStateException("the bean " + name + " has @Transactional use another transaction manager than Decree's");
      }
    });
  }

  static boolean isEnlisted(DataSource source) {
    try {
      return source.isWrapperFor(DecreeDataSource.class);
    } catch (SQLException e) {
      throw new IllegalStateException("a data source does not tell what it wraps", e);
    }
  }
}
