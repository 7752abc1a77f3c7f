package decree.spring;

import decree.AbortedException;
import decree.Carrier;
import decree.DecreeException;
import decree.DecreeTransactionManager;
import decree.OutcomeException;
import decree.RefusedException;
import jakarta.servlet.FilterChain;
import jakarta.servlet.ServletException;
import jakarta.servlet.http.HttpServletRequest;
import jakarta.servlet.http.HttpServletRequestWrapper;
import jakarta.servlet.http.HttpServletResponse;
import java.io.IOException;
import java.util.Locale;
import java.util.Optional;
import org.springframework.web.context.request.ServletWebRequest;
import org.springframework.web.context.request.WebRequest;
import org.springframework.web.context.request.WebRequestInterceptor;
import org.springframework.web.filter.OncePerRequestFilter;
import org.springframework.web.util.ContentCachingResponseWrapper;

/**
 * Runs a request that has the header Decree-Transaction within that transaction. A 2xx answer is held back until its work is
 * prepared, and gets a receipt. Any other status, or an exception, aborts the transaction.
 */
public final class JoinFilter extends OncePerRequestFilter {
  private final DecreeTransactionManager manager;
  private final Optional<WebRequestInterceptor> openInView;

  /** Ends a join whose handler has failed. Without a cause, the handler has an answer of its own. */
  private static final class HandlerFailed extends Exception {
    private static final long serialVersionUID = 1;

    HandlerFailed(Exception cause) {
      super(cause);
    }
  }

  /** Work on another thread would be outside of the transaction. */
  private static final class Synchronous extends HttpServletRequestWrapper {
    Synchronous(HttpServletRequest request) {
      super(request);
    }

    @Override
    public boolean isAsyncSupported() {
      return false;
    }
  }

  /** Takes the application's OpenEntityManagerInViewInterceptor, if it has one. */
  public JoinFilter(DecreeTransactionManager manager, Optional<WebRequestInterceptor> openInView) {
    this.manager = manager;
    this.openInView = openInView;
  }

  @Override
  protected void doFilterInternal(HttpServletRequest request, HttpServletResponse response, FilterChain chain) throws ServletException, IOException {
    String id = request.getHeader(Carrier.TRANSACTION_HEADER);
    if (id == null) {
      chain.doFilter(request, response);
    } else if (openInView.isEmpty()) {
      join(id, request, response, chain);
    } else {
      try {
        joinInView(openInView.get(), id, request, response, chain);
      } catch (IOException | ServletException | RuntimeException e) {
        throw e;
      } catch (Exception e) {
        throw new ServletException(e);
      }
    }
  }

  /** The view's persistence context has to outlast the transaction. Left to the dispatcher, it would close before the prepare. */
  private void joinInView(WebRequestInterceptor view, String id, HttpServletRequest request, HttpServletResponse response, FilterChain chain)
      throws Exception {
    WebRequest web = new ServletWebRequest(request, response);
    view.preHandle(web);
    try {
      join(id, request, response, chain);
    } finally {
      view.afterCompletion(web, null);
    }
  }

  private void join(String id, HttpServletRequest request, HttpServletResponse response, FilterChain chain) throws ServletException, IOException {
    ContentCachingResponseWrapper held = new ContentCachingResponseWrapper(response);
    try {
      response.setHeader(Carrier.RECEIPT_HEADER, manager.join(id, transaction -> handle(request, held, chain)));
    } catch (HandlerFailed e) {
      if (e.getCause() != null) {
        throw new ServletException(e.getCause());
      }
    } catch (DecreeException e) {
      if (held.getStatus() / 100 == 2) {
        refuse(response, e);
        return;
      }
    }
    held.copyBodyToResponse();
  }

  private static void handle(HttpServletRequest request, HttpServletResponse response, FilterChain chain) throws HandlerFailed {
    try {
      chain.doFilter(new Synchronous(request), response);
    } catch (IOException | ServletException | RuntimeException e) {
      throw new HandlerFailed(e);
    }
    if (request.isAsyncStarted()) {
      throw new HandlerFailed(new ServletException("an asynchronous request cannot join a transaction"));
    }
    if (response.getStatus() / 100 != 2) {
      throw new HandlerFailed(null);
    }
  }

  /** A database's message may quote data, so it goes to the log, and stays out of the answer. */
  private void refuse(HttpServletResponse response, DecreeException why) throws IOException {
    logger.info("a request could not join its transaction: " + why.getMessage());
    response.reset();
    response.setContentType("text/plain;charset=UTF-8");
    if (why instanceof RefusedException refused) {
      response.setStatus(switch (refused.kind()) {
        case INVALID -> HttpServletResponse.SC_BAD_REQUEST;
        case ALREADY_COMMITTED -> HttpServletResponse.SC_CONFLICT;
        default -> HttpServletResponse.SC_SERVICE_UNAVAILABLE;
      });
      response.getWriter().print("the request cannot join the transaction: " + refused.kind().name().toLowerCase(Locale.ROOT));
    } else if (why instanceof AbortedException aborted) {
      response.setStatus(HttpServletResponse.SC_CONFLICT);
      response.getWriter().print("the transaction has aborted: " + aborted.result().cause());
    } else {
      response.setStatus(HttpServletResponse.SC_SERVICE_UNAVAILABLE);
      response.getWriter().print("the request has failed, and the transaction's outcome is unknown: " + ((OutcomeException) why).result().cause());
    }
  }
}
