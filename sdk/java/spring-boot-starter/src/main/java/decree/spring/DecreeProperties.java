package decree.spring;

import decree.DecreeClient;
import java.time.Duration;
import java.util.List;
import java.util.Map;
import java.util.Set;
import org.springframework.aop.scope.ScopedProxyUtils;
import org.springframework.boot.context.properties.ConfigurationProperties;
import org.springframework.boot.context.properties.bind.DefaultValue;

/**
 * The settings under {@code decree}.
 *
 * @param httpEndpoints the nodes' HTTP ports, as HOST:PORT; Spring would fill {@code endpoints} from DECREE_ENDPOINTS, which has their gRPC ports
 * @param token for a secured cluster
 * @param sslBundle the name of the SSL bundle that trusts the nodes, which turns TLS on
 * @param callTimeout bounds each call to the cluster
 * @param resources by a data source's bean name, the name under which the nodes know its database
 * @param localDataSources the names of the beans that take no part in transactions
 */
@ConfigurationProperties(prefix = "decree", ignoreUnknownFields = false)
public record DecreeProperties(
    @DefaultValue(DecreeClient.DEFAULT_ENDPOINT) List<String> httpEndpoints,
    @DefaultValue("") String token,
    String sslBundle,
    @DefaultValue("10s") Duration callTimeout,
    @DefaultValue Map<String, String> resources,
    @DefaultValue Set<String> localDataSources) {

  /** By default a resource has its bean's name, less any DataSource at the end. */
  String resourceOf(String bean) {
    return resources.getOrDefault(bean, bean.replaceFirst("(?<=.)DataSource$", ""));
  }

  /** A scoped pool takes part through its proxy, which is a bean too. */
  boolean leavesAlone(String bean) {
    return localDataSources.contains(bean) || ScopedProxyUtils.isScopedTarget(bean);
  }

  /** Leaves the token out. */
  @Override
  public String toString() {
    return "DecreeProperties" + httpEndpoints;
  }
}
