package shop;

import javax.sql.DataSource;
import org.springframework.beans.factory.annotation.Qualifier;
import org.springframework.dao.DataIntegrityViolationException;
import org.springframework.http.ResponseEntity;
import org.springframework.jdbc.core.JdbcTemplate;
import org.springframework.transaction.annotation.Transactional;
import org.springframework.web.bind.annotation.ExceptionHandler;
import org.springframework.web.bind.annotation.PostMapping;
import org.springframework.web.bind.annotation.RequestParam;
import org.springframework.web.bind.annotation.RestController;

/** Moves money from an account in orders to the same in billing. */
@RestController
class Transfers {
  private final JdbcTemplate orders;
  private final JdbcTemplate billing;

  Transfers(@Qualifier("ordersDataSource") DataSource orders, @Qualifier("billingDataSource") DataSource billing) {
    this.orders = new JdbcTemplate(orders);
    this.billing = new JdbcTemplate(billing);
  }

  @PostMapping("/transfer")
  @Transactional
  public String transfer(@RequestParam int account, @RequestParam long amount) {
    billing.update("UPDATE accounts SET balance = balance + ? WHERE id = ?", amount, account);
    orders.update("UPDATE accounts SET balance = balance - ? WHERE id = ?", amount, account);
    return "moved " + amount;
  }

  @ExceptionHandler
  ResponseEntity<String> overdrawn(DataIntegrityViolationException error) {
    return ResponseEntity.status(409).body("the account holds too little");
  }
}
