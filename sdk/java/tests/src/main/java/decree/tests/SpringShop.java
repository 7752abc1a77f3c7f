package decree.tests;

import decree.rig.Store;
import jakarta.persistence.Entity;
import jakarta.persistence.EntityManager;
import jakarta.persistence.EntityManagerFactory;
import jakarta.persistence.Id;
import jakarta.persistence.Table;
import javax.sql.DataSource;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.boot.autoconfigure.EnableAutoConfiguration;
import org.springframework.boot.orm.jpa.EntityManagerFactoryBuilder;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Import;
import org.springframework.context.annotation.Primary;
import org.springframework.http.ResponseEntity;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.orm.jpa.LocalContainerEntityManagerFactoryBean;
import org.springframework.orm.jpa.SharedEntityManagerCreator;
import org.springframework.transaction.annotation.Isolation;
import org.springframework.transaction.annotation.Propagation;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

/** An application with the starter, two pools, and a persistence unit on each. Nothing in it but the interceptor names Decree. */
@Configuration(proxyBeanMethods = false)
@EnableAutoConfiguration
@Import({SpringShop.Bank.class, SpringShop.Routes.class})
class SpringShop {
  /** A row of either database. */
  @Entity(name = "Account")
  @Table(name = "accounts")
  public static class Account {
    @Id
    int id;
    long balance;
  }

  @Bean
  @Primary
  DataSource ordersDataSource() {
    return Store.POSTGRES.pool();
  }

  @Bean
  DataSource ledger() {
    return Store.CONNECTOR_J.pool();
  }

  @Bean
  @Primary
  LocalContainerEntityManagerFactoryBean ordersUnit(EntityManagerFactoryBuilder builder, DataSource source) {
    return builder.dataSource(source).packages(Account.class).persistenceUnit("orders").jta(true).build();
  }

  /** Hibernate's dialect for MySQL cannot read MariaDB's catalog. */
  @Bean
  DataSource billingDataSource() {
    return Store.MARIADB.pool();
  }

  @Bean
  LocalContainerEntityManagerFactoryBean billingUnit(EntityManagerFactoryBuilder builder, @Qualifier("billingDataSource") DataSource source) {
    return builder.dataSource(source).packages(Account.class).persistenceUnit("billing").jta(true).build();
  }

  /** Transfers. Each runs some more code before it returns. */
  static class Bank {
    private final JdbcTemplate orders;
    private final JdbcTemplate billing;
    private final EntityManager ordersEntities;
    private final EntityManager billingEntities;

    Bank(DataSource orders, @Qualifier("ledger") DataSource billing, EntityManagerFactory ordersUnit,
        @Qualifier("billingUnit") EntityManagerFactory billingUnit) {
      this.orders = new JdbcTemplate(orders);
      this.billing = new JdbcTemplate(billing);
      this.ordersEntities = SharedEntityManagerCreator.createSharedEntityManager(ordersUnit);
      this.billingEntities = SharedEntityManagerCreator.createSharedEntityManager(billingUnit);
    }

    @Transactional
    public void transfer(boolean hibernate, int id, long amount, Runnable then) {
      if (hibernate) {
        billingEntities.find(Account.class, id).balance += amount;
        ordersEntities.find(Account.class, id).balance -= amount;
      } else {
        billing.update(Store.add(id, amount));
        orders.update(Store.add(id, -amount));
      }
      then.run();
    }

    @Transactional(propagation = Propagation.REQUIRES_NEW)
    public void anew(Runnable work) {
      work.run();
    }

    @Transactional(timeout = 1)
    public void briefly(Runnable work) {
      work.run();
    }

    @Transactional(propagation = Propagation.NOT_SUPPORTED)
    public void outside(int id) {
      orders.update(Store.add(id, 1));
    }

    @Transactional(isolation = Isolation.SERIALIZABLE, readOnly = true)
    public String isolation() {
      return orders.queryForObject("SHOW transaction_isolation", String.class);
    }

    @Transactional(isolation = Isolation.READ_COMMITTED)
    public void readCommitted(Runnable work) {
      work.run();
    }

    @Transactional(readOnly = true)
    public long balance(int id) {
      return ordersEntities.find(Account.class, id).balance;
    }
  }

  /** The application as a service of its own. */
  @RestController
  static class Routes {
    private final Bank bank;

    Routes(Bank bank) {
      this.bank = bank;
    }

    @PostMapping("/transfer")
    ResponseEntity<String> transfer(@RequestParam boolean hibernate, @RequestParam int id, @RequestParam long amount, @RequestParam int status) {
      bank.transfer(hibernate, id, amount, () -> { });
      return ResponseEntity.status(status).body("done");
    }

    @PostMapping("/halve")
    void halve(@RequestParam int id) {
      bank.transfer(true, id, bank.balance(id) / 2, () -> { });
    }

    @PostMapping("/isolation")
    String isolation() {
      return bank.isolation();
    }
  }
}
