package decree.spring;

import org.springframework.beans.factory.config.BeanFactoryPostProcessor;
import org.springframework.beans.factory.config.ConfigurableListableBeanFactory;
import org.springframework.transaction.TransactionManager;

/** Stops an application whose default transaction manager is not Decree's. It comes before any bean, since those would fail in ways that mislead. */
final class DefaultManagerCheck implements BeanFactoryPostProcessor {
  /** Spring Data asks for the manager by this name. */
  static final String NAME = "transactionManager";

  @Override
  public void postProcessBeanFactory(ConfigurableListableBeanFactory beans) {
    for (String name : beans.getBeanNamesForType(TransactionManager.class, true, false)) {
      boolean isDefault = name.equals(NAME) || beans.containsBeanDefinition(name) && beans.getBeanDefinition(name).isPrimary();
      if (isDefault && beans.getType(name, false) != IsolatingTransactionManager.class) {
        throw new IllegalStateException("@Transactional would use the bean " + name + ", and not Decree; remove it, or give it another name than "
            + NAME + " and no @Primary");
      }
    }
  }
}
