package decree.tests;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import decree.rig.Store;
import decree.spring.DecreeAutoConfiguration;
import decree.spring.DecreeProperties;
import java.util.List;
import java.util.Map;
import java.util.function.BiConsumer;
import java.util.function.Consumer;
import javax.sql.DataSource;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.params.ParameterizedTest;
import org.junit.jupiter.params.provider.CsvSource;
import org.springframework.beans.factory.config.BeanDefinitionCustomizer;
import org.springframework.context.annotation.AnnotationConfigApplicationContext;
import org.springframework.context.support.GenericApplicationContext;
import org.springframework.core.NestedExceptionUtils;
import org.springframework.core.env.MapPropertySource;
import org.springframework.core.env.StandardEnvironment;
import org.springframework.core.env.SystemEnvironmentPropertySource;
import org.springframework.jdbc.support.JdbcTransactionManager;
import org.springframework.orm.hibernate5.LocalSessionFactoryBean;
import org.springframework.orm.jpa.LocalContainerEntityManagerFactoryBean;
import org.springframework.orm.jpa.vendor.HibernateJpaVendorAdapter;
import org.springframework.transaction.TransactionManager;
import org.springframework.transaction.jta.JtaTransactionManager;

/** The starter refuses to start an application whose transactions would leave a database out. */
@Timeout(180)
class WiringTest {
  private static final Map<String, Object> LOCAL = Map.of("decree.local-data-sources", "ordersDataSource");

  /** Starts an application with the pool ordersDataSource, and further beans. */
  private static GenericApplicationContext start(Map<String, Object> properties, Consumer<GenericApplicationContext> beans) {
    AnnotationConfigApplicationContext context = new AnnotationConfigApplicationContext();
    context.getEnvironment().getPropertySources().addFirst(new MapPropertySource("application", properties));
    context.registerBean("ordersDataSource", DataSource.class, () -> Store.POSTGRES.pool());
    beans.accept(context);
    context.register(DecreeAutoConfiguration.class);
    context.refresh();
    return context;
  }

  private static void expectRefusal(String words, Map<String, Object> properties, Consumer<GenericApplicationContext> beans) {
    RuntimeException refusal = assertThrows(RuntimeException.class, () -> start(properties, beans).close());
    String told = refusal.getMessage() + NestedExceptionUtils.getRootCause(refusal);
    assertTrue(told.contains(words), told);
  }

  private static Consumer<GenericApplicationContext> localManager(String name, BeanDefinitionCustomizer... traits) {
    return context ->
        context.registerBean(name, JdbcTransactionManager.class, () -> new JdbcTransactionManager(context.getBean(DataSource.class)), traits);
  }

  @Test
  void refusesAnotherManagerOfItsDatabases() {
    expectRefusal("remove that bean", Map.of(), localManager("ordersManager"));
  }

  @Test
  void takesAManagerOfALocalDatabaseUnlessThatIsTheDefault() {
    expectRefusal("and not Decree", LOCAL, localManager("transactionManager"));
    expectRefusal("and not Decree", LOCAL, localManager("ordersManager", bean -> bean.setPrimary(true)));
    try (GenericApplicationContext context = start(LOCAL, localManager("ordersManager"))) {
      assertInstanceOf(JtaTransactionManager.class, context.getBean(TransactionManager.class));
    }
  }

  private static Consumer<GenericApplicationContext> unit(BiConsumer<LocalContainerEntityManagerFactoryBean, DataSource> connect) {
    return context -> context.registerBean(LocalContainerEntityManagerFactoryBean.class, () -> {
      LocalContainerEntityManagerFactoryBean factory = new LocalContainerEntityManagerFactoryBean();
      factory.setJpaVendorAdapter(new HibernateJpaVendorAdapter());
      factory.setJpaPropertyMap(Map.of("hibernate.dialect", "org.hibernate.dialect.PostgreSQLDialect",
          "hibernate.boot.allow_jdbc_metadata_access", "false"));
      factory.setPackagesToScan("decree.rig");
      connect.accept(factory, context.getBean(DataSource.class));
      return factory;
    });
  }

  @Test
  void refusesAPersistenceUnitThatDoesNotJoin() {
    expectRefusal(".jta(true)", Map.of(), unit(LocalContainerEntityManagerFactoryBean::setDataSource));
    expectRefusal(".jta(true)", Map.of(), unit(LocalContainerEntityManagerFactoryBean::setJtaDataSource)); // it knows of no manager
    expectRefusal(".jta(true)", Map.of(), unit((factory, source) -> { }));
    start(LOCAL, unit(LocalContainerEntityManagerFactoryBean::setDataSource)).close();
  }

  @Test
  void refusesHibernatesOwnFactory() {
    Consumer<GenericApplicationContext> sessions = context -> context.registerBean(LocalSessionFactoryBean.class, () -> {
      LocalSessionFactoryBean factory = new LocalSessionFactoryBean();
      factory.setDataSource(context.getBean(DataSource.class));
      return factory;
    });
    expectRefusal(".jta(true)", Map.of(), sessions);
    start(LOCAL, sessions).close();
  }

  @Test
  void refusesAPoolThatWasMadeTooEarly() {
    Consumer<GenericApplicationContext> early = context -> context.addBeanFactoryPostProcessor(beans -> beans.getBean("ordersDataSource"));
    expectRefusal("before the starter could enlist it", Map.of(), early);
    start(LOCAL, early).close();
  }

  @Test
  void asksForTheResourceOfABeanWhoseNameIsNone() {
    expectRefusal("set decree.resources.dataSource", Map.of(),
        context -> context.registerBean("dataSource", DataSource.class, () -> Store.POSTGRES.pool()));
  }

  @ParameterizedTest
  @CsvSource({"decree.endpoints, decree.endpoints", "decree.resources.orders, [ordersDataSource]", "decree.local-data-sources, [ordersDataSource]"})
  void refusesAMisspeltSetting(String property, String words) {
    expectRefusal(words, Map.of(property, "orders"), context -> { });
  }

  @Test
  void ignoresTheCommandLinesEndpoints() {
    String name = StandardEnvironment.SYSTEM_ENVIRONMENT_PROPERTY_SOURCE_NAME;
    try (GenericApplicationContext context = start(Map.of(), unready -> unready.getEnvironment().getPropertySources()
        .replace(name, new SystemEnvironmentPropertySource(name, Map.of("DECREE_ENDPOINTS", "127.0.0.1:7400"))))) {
      assertEquals(List.of("127.0.0.1:7401"), context.getBean(DecreeProperties.class).httpEndpoints());
    }
  }
}
