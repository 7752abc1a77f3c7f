package installed;

import decree.DecreeDataSource;
import decree.DecreeTransactionManager;
import decree.Op;
import org.springframework.boot.SpringApplication;
import org.springframework.boot.autoconfigure.SpringBootApplication;
import org.springframework.context.ConfigurableApplicationContext;
import org.springframework.transaction.support.TransactionTemplate;

/** Commits through the starter's transaction manager, at the node that its argument names. */
@SpringBootApplication(proxyBeanMethods = false)
public class Installed {
  public static void main(String[] args) {
    try (ConfigurableApplicationContext context = SpringApplication.run(Installed.class, "--decree.http-endpoints=" + args[0],
        "--spring.datasource.url=jdbc:postgresql://127.0.0.1/unused", "--decree.resources.dataSource=unused")) {
      DecreeTransactionManager manager = context.getBean(DecreeTransactionManager.class);
      context.getBean(TransactionTemplate.class).executeWithoutResult(status -> manager.getTransaction().apply(Op.add("java", 9007199254740993L)));
      context.getBean(DecreeDataSource.class);
    }
  }
}
