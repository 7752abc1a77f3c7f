package decree.spring;

import decree.DecreeTransactionManager;
import jakarta.persistence.EntityManager;
import jakarta.persistence.EntityManagerFactory;
import java.util.Collection;
import javax.sql.DataSource;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.orm.jpa.EntityManagerFactoryInfo;

/** Stops an application with a persistence unit whose changes a transaction would commit without. */
record PersistenceUnitCheck(ListableBeanFactory beans, DecreeProperties properties, DecreeTransactionManager manager)
    implements SmartInitializingSingleton {
  @Override
  public void afterSingletonsInstantiated() {
    Collection<EntityManagerFactoryInfo> units = beans.getBeansOfType(EntityManagerFactoryInfo.class).values();
    beans.getBeansOfType(EntityManagerFactory.class).forEach((name, factory) -> {
      boolean unwrapped = units.stream().anyMatch(unit -> unit.getNativeEntityManagerFactory() == factory);
      if (!unwrapped && !(factory instanceof EntityManagerFactoryInfo unit ? isSound(unit) : isApart(factory))) {
        throw new IllegalStateException("the persistence unit " + name + " would take no part in transactions; build it with the "
            + "EntityManagerFactoryBuilder that Spring Boot injects, a DataSource bean and .jta(true), "
            + "or list its data source in decree.local-data-sources");
      }
    });
  }

  private boolean isSound(EntityManagerFactoryInfo unit) {
    DataSource source = unit.getDataSource();
    return source != null && (isLocal(source) || WiringCheck.isEnlisted(source) == joins(unit.getNativeEntityManagerFactory()));
  }

  /** Hibernate's own kind of factory drops a shared EntityManager's changes, even under JTA. So its pool must be none of Decree's. */
  private static boolean isApart(EntityManagerFactory factory) {
    return factory.getProperties().values().stream().anyMatch(value -> value instanceof DataSource source && !WiringCheck.isEnlisted(source));
  }

  private boolean isLocal(DataSource source) {
    return properties.localDataSources().stream().anyMatch(name -> beans.getBean(name) == source);
  }

  /** Several settings have to be right for that, so it is tried. The transaction needs neither a database nor the cluster. */
  private boolean joins(EntityManagerFactory factory) {
    boolean[] joined = {false};
    manager.atomic(transaction -> {
      try (EntityManager entities = factory.createEntityManager()) {
        joined[0] = entities.isJoinedToTransaction();
      }
    });
    return joined[0];
  }
}
