<?xml version="1.0" encoding="UTF-8"?>
<!-- Fast DDS on 127.0.0.1 alone, with shared memory, for programs that pass raw frames. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
    <transport_descriptor>
      <transport_id>frames</transport_id>
      <type>SHM</type>
      <!-- The default segment, 0.5 MB, is smaller than one frame. -->
      <segment_size>16777216</segment_size>
      <maxMessageSize>2097152</maxMessageSize>
    </transport_descriptor>
    <transport_descriptor>
      <transport_id>udp</transport_id>
      <type>UDPv4</type>
      <!-- Without this, the ports listen on every interface. -->
      <interfaceWhiteList><address>127.0.0.1</address></interfaceWhiteList>
      <maxInitialPeersRange>64</maxInitialPeersRange>
      <!-- Room for frames. Linux gives no more than net.core.rmem_max. -->
      <receiveBufferSize>33554432</receiveBufferSize>
      <non_blocking_send>true</non_blocking_send>
    </transport_descriptor>
  </transport_descriptors>
  <participant profile_name="adp" is_default_profile="true">
    <rtps>
      <useBuiltinTransports>false</useBuiltinTransports>
      <userTransports>
        <transport_id>frames</transport_id>
        <transport_id>udp</transport_id>
      </userTransports>
      <builtin>
        <!-- Naming a unicast locator turns multicast off. -->
        <metatrafficUnicastLocatorList><locator/></metatrafficUnicastLocatorList>
        <initialPeersList><locator><udpv4><address>127.0.0.1</address></udpv4></locator></initialPeersList>
        <!-- A terminal with default settings finds us only when we announce ourselves, and `stop` should not wait. -->
        <discovery_config>
          <leaseAnnouncement><sec>0</sec><nanosec>250000000</nanosec></leaseAnnouncement>
        </discovery_config>
      </builtin>
    </rtps>
  </participant>
  <!-- By default a loss is noticed after 3 s, and holds up every message behind it. -->
  <data_writer profile_name="adp_writer" is_default_profile="true">
    <times>
      <heartbeatPeriod><sec>0</sec><nanosec>20000000</nanosec></heartbeatPeriod>
      <nackResponseDelay><sec>0</sec><nanosec>1000000</nanosec></nackResponseDelay>
    </times>
  </data_writer>
</profiles>
