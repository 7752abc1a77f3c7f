package decree.spring;

import jakarta.persistence.SynchronizationType;
import javax.sql.DataSource;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.orm.jpa.EntityManagerFactoryInfo;

/** Stops an application with a resource-local persistence unit. Nothing would flush that, so a transaction would commit without its changes. */
record PersistenceUnitCheck(ListableBeanFactory beans) implements SmartInitializingSingleton {
  @Override
  public void afterSingletonsInstantiated() {
    for (EntityManagerFactoryInfo unit : beans.getBeansOfType(EntityManagerFactoryInfo.class).values()) {
      DataSource source = unit.getDataSource();
      if (source != null && !usesJta(unit) && WiringCheck.isEnlisted(source)) {
        throw new IllegalStateException("the persistence unit " + unit.getPersistenceUnitName() + " would take no part in transactions; "
            + "build it with .jta(true), or list its data source in decree.local-data-sources");
      }
    }
  }

  /** A unit can get JTA by several settings, so this asks for what only JTA allows. */
  private static boolean usesJta(EntityManagerFactoryInfo unit) {
    try {
      unit.getNativeEntityManagerFactory().createEntityManager(SynchronizationType.SYNCHRONIZED).close();
      return true;
    } catch (IllegalStateException e) {
      return false;
    }
  }
}
