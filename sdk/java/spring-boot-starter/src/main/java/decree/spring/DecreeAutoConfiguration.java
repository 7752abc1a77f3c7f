package decree.spring;

import decree.DecreeClient;
import decree.DecreeTransactionManager;
import jakarta.persistence.EntityManagerFactory;
import java.time.Duration;
import java.time.temporal.ChronoUnit;
import java.util.Optional;
import javax.net.ssl.SSLContext;
import org.springframework.beans.factory.ListableBeanFactory;
import org.springframework.beans.factory.ObjectProvider;
import org.springframework.beans.factory.SmartInitializingSingleton;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.beans.factory.config.BeanPostProcessor;
import org.springframework.boot.autoconfigure.AutoConfiguration;
import org.springframework.boot.autoconfigure.condition.ConditionalOnClass;
import org.springframework.boot.autoconfigure.condition.ConditionalOnMissingBean;
import org.springframework.boot.autoconfigure.condition.ConditionalOnProperty;
import org.springframework.boot.autoconfigure.condition.ConditionalOnWebApplication;
import org.springframework.boot.context.properties.EnableConfigurationProperties;
import org.springframework.boot.context.properties.bind.Binder;
import org.springframework.boot.convert.DurationStyle;
import org.springframework.boot.ssl.SslBundles;
import org.springframework.context.annotation.Bean;
import org.springframework.context.annotation.Configuration;
import org.springframework.context.annotation.Lazy;
import org.springframework.context.annotation.Primary;
import org.springframework.core.env.Environment;
import org.springframework.http.client.ClientHttpRequestInterceptor;
import org.springframework.orm.jpa.EntityManagerFactoryInfo;
import org.springframework.web.context.request.WebRequestInterceptor;

/** Makes Decree the application's transaction manager. The configurations that it precedes have their names in Spring Boot 3 and 4. */
@AutoConfiguration(beforeName = {
    "org.springframework.boot.autoconfigure.jdbc.DataSourceTransactionManagerAutoConfiguration",
    "org.springframework.boot.autoconfigure.orm.jpa.HibernateJpaAutoConfiguration",
    "org.springframework.boot.autoconfigure.transaction.TransactionAutoConfiguration",
    "org.springframework.boot.autoconfigure.transaction.jta.JtaAutoConfiguration",
    "org.springframework.boot.jdbc.autoconfigure.DataSourceTransactionManagerAutoConfiguration",
    "org.springframework.boot.hibernate.autoconfigure.HibernateJpaAutoConfiguration",
    "org.springframework.boot.transaction.autoconfigure.TransactionAutoConfiguration",
    "org.springframework.boot.transaction.jta.autoconfigure.JtaAutoConfiguration"})
@ConditionalOnProperty(name = "spring.jta.enabled", matchIfMissing = true)
@EnableConfigurationProperties(DecreeProperties.class)
public class DecreeAutoConfiguration {
  @Bean
  @ConditionalOnMissingBean
  DecreeClient decreeClient(DecreeProperties properties, ObjectProvider<SslBundles> bundles) {
    SSLContext tls = properties.sslBundle() == null ? null : bundles.getObject().getBundle(properties.sslBundle()).createSslContext();
    return new DecreeClient(properties.httpEndpoints(), tls, properties.token()).withTimeout(properties.callTimeout());
  }

  @Bean
  @ConditionalOnMissingBean
  DecreeTransactionManager decreeTransactionManager(DecreeClient client, Environment environment) {
    Duration timeout = Binder.get(environment).bind("spring.transaction.default-timeout", String.class)
        .map(text -> DurationStyle.detectAndParse(text, ChronoUnit.SECONDS)).orElse(DecreeTransactionManager.DEFAULT_TIMEOUT);
    return new DecreeTransactionManager(client, timeout);
  }

  @Bean
  static DefaultManagerCheck decreeDefaultManagerCheck() {
    return new DefaultManagerCheck();
  }

  /** If a bean has taken the name, the check above has a better message than Spring. */
  @Bean(DefaultManagerCheck.NAME)
  @Primary
  @ConditionalOnMissingBean(name = DefaultManagerCheck.NAME)
  IsolatingTransactionManager transactionManager(DecreeTransactionManager manager) {
    return new IsolatingTransactionManager(manager);
  }

  @Bean
  SmartInitializingSingleton decreeWiringCheck(ListableBeanFactory beans, DecreeProperties properties) {
    return new WiringCheck(beans, properties);
  }

  @Bean
  static DataSourceEnlister decreeDataSourceEnlister(ObjectProvider<DecreeTransactionManager> manager, ObjectProvider<DecreeProperties> properties) {
    return new DataSourceEnlister(manager, properties);
  }

  /** As a post-processor, it also reaches a manager that the application declares, and does so before any bean can use that. */
  @Bean
  static BeanPostProcessor decreeUnitScopeSetter() {
    return new BeanPostProcessor() {
      @Override
      public Object postProcessBeforeInitialization(Object bean, String name) {
        if (bean instanceof DecreeTransactionManager manager) {
          manager.setUnitScope(new SpringUnitScope(manager));
        }
        return bean;
      }
    };
  }

  /** JPA. */
  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass({EntityManagerFactoryInfo.class, EntityManagerFactory.class})
  static class Persisting {
    @Bean
    SmartInitializingSingleton decreePersistenceUnitCheck(ListableBeanFactory beans, DecreeProperties properties, DecreeTransactionManager manager) {
      return new PersistenceUnitCheck(beans, properties, manager);
    }
  }

  /** Calls to other services. */
  @Configuration(proxyBeanMethods = false)
  @ConditionalOnClass(ClientHttpRequestInterceptor.class)
  static class Calling {
    /** It is lazy, so that an application that never injects it keeps the commit in one round. */
    @Bean
    @Lazy
    @ConditionalOnMissingBean
    DecreeInterceptor decreeInterceptor(DecreeTransactionManager manager) {
      return new DecreeInterceptor(manager.carrier());
    }
  }

  /** Calls from other services. */
  @Configuration(proxyBeanMethods = false)
  @ConditionalOnWebApplication(type = ConditionalOnWebApplication.Type.SERVLET)
  static class Joining {
    @Bean
    @ConditionalOnMissingBean
    JoinFilter decreeJoinFilter(DecreeTransactionManager manager,
        @Qualifier("openEntityManagerInViewInterceptor") Optional<WebRequestInterceptor> openInView) {
      return new JoinFilter(manager, openInView);
    }
  }
}
