package shop;

import com.zaxxer.hikari.HikariDataSource;
import javax.sql.DataSource;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.boot.context.event.ApplicationReadyEvent;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.context.annotation.Bean;
import org.springframework.context.event.EventListener;

/** A service with its orders in PostgreSQL and its billing in MariaDB. The starter makes the two pools the resources orders and billing. */
@SpringBootApplication(proxyBeanMethods = false)
public class ShopApplication {
  public static void main(String[] args) {
    SpringApplication.run(ShopApplication.class, args);
  }

  @Bean
  @ConfigurationProperties("orders")
  DataSource ordersDataSource() {
    return new HikariDataSource();
  }

  @Bean
  @ConfigurationProperties("billing")
  DataSource billingDataSource() {
    return new HikariDataSource();
  }

  @EventListener
  void announce(ApplicationReadyEvent ready) {
    System.out.println("listening on port " + ready.getApplicationContext().getEnvironment().getProperty("local.server.port"));
  }
}
