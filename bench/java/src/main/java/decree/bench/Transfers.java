package decree.bench;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.util.List;
import java.util.concurrent.ThreadLocalRandom;
import java.util.concurrent.atomic.LongAdder;
import java.util.stream.Stream;
import javax.sql.DataSource;
import javax.transaction.xa.XAResource;

/**
 * The application of the benchmark's part java. Its arguments are decree or narayana, the accounts on each side, and the threads.
 * It answers each line of its input with the number of transfers so far, and ends with that input. With 0 threads it stalls one transfer.
 */
public final class Transfers {
  private static final String CHANGE = "UPDATE accounts SET balance = balance + ? WHERE id = ? AND balance + ? >= 0";
  private static final int LARGEST_AMOUNT = 100;

  private final LongAdder done = new LongAdder();
  private final Bank bank;
  private final int accounts;
  private volatile boolean stopped;

  private Transfers(Bank bank, int accounts) {
    this.bank = bank;
    this.accounts = accounts;
  }

  public static void main(String[] args) throws Exception {
    int threads = Integer.parseInt(args[2]);
    Stall stall = new Stall();
    Bank bank = args[0].equals("decree") ? new DecreeBank(Math.max(1, threads), pool -> threads > 0 ? pool : stall.around(DataSource.class, pool))
        : new NarayanaBank(resource -> threads > 0 ? resource : stall.around(XAResource.class, resource));
    Transfers transfers = new Transfers(bank, Integer.parseInt(args[1]));
    if (threads == 0) {
      transfers.transfer();
    }
    List<Thread> running = Stream.generate(() -> new Thread(transfers::repeat)).limit(threads).toList();
    running.forEach(Thread::start);
    BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    while (input.readLine() != null) {
      System.out.println(transfers.done.sum());
    }
    transfers.stopped = true;
    for (Thread thread : running) {
      thread.join();
    }
    System.exit(0);
  }

  /** No transfer may fail. */
  private void repeat() {
    try {
      while (!stopped) {
        transfer();
        done.increment();
      }
    } catch (Exception e) {
      e.printStackTrace();
      Runtime.getRuntime().halt(1);
    }
  }

  /** The sides are locked in turn, or two transfers could deadlock. */
  private void transfer() throws Exception {
    ThreadLocalRandom random = ThreadLocalRandom.current();
    long amount = 1 + random.nextInt(LARGEST_AMOUNT);
    bank.manager().begin();
    if (bank.update(0, CHANGE, -amount, random.nextInt(accounts)) + bank.update(1, CHANGE, amount, random.nextInt(accounts)) != 2) {
      throw new IllegalStateException("the account holds too little");
    }
    bank.manager().commit();
  }
}
