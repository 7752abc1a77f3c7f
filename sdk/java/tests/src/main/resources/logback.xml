<!-- Standard output belongs to the drivers' protocols. -->
<configuration>
  <appender name="errors" class="ch.qos.logback.core.ConsoleAppender">
    <target>System.err</target>
    <encoder><pattern>%level %logger{20}: %message%n%exception{0}</pattern></encoder>
  </appender>
  <logger name="com.zaxxer.hikari" level="ERROR"/>
  <logger name="org.mariadb" level="ERROR"/>
  <root level="WARN"><appender-ref ref="errors"/></root>
</configuration>
