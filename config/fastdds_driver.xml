<?xml version="1.0" encoding="UTF-8"?>
<!-- fastdds.xml without shared memory, for every node of the graph. Through shared memory, a subscriber that joins or
     is killed can hold up the publishing thread. -->
<profiles xmlns="http://www.eprosima.com/XMLSchemas/fastRTPS_Profiles">
  <transport_descriptors>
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
  <participant profile_name="adp_driver" is_default_profile="true">
    <rtps>
      <useBuiltinTransports>false</useBuiltinTransports>
      <userTransports><transport_id>udp</transport_id></userTransports>
      <builtin>
        <metatrafficUnicastLocatorList><locator/></metatrafficUnicastLocatorList>
        <initialPeersList><locator><udpv4><address>127.0.0.1</address></udpv4></locator></initialPeersList>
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
