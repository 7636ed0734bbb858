<?xml version="1.0"?>
<!-- The two-finger, curved-wrist Jaco2 in primitive shapes. Joint origins, limits and masses are the figures
     of Kinova's kinova_description (BSD-3-Clause); inertias are those of the shapes. -->
<robot name="j2n6s200">
  <mujoco><compiler fusestatic="false" discardvisual="false"/></mujoco>
  <material name="carbon"><color rgba="0.22 0.22 0.25 1"/></material>
  <material name="finger"><color rgba="0.95 0.95 0.95 1"/></material>

  <link name="j2n6s200_link_base">
    <inertial>
      <origin xyz="0 0 0.1255" rpy="0 0 0"/><mass value="0.468"/>
      <inertia ixx="0.00116" iyy="0.00116" izz="0.000393" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 0.0785" rpy="0 0 0"/><geometry><cylinder radius="0.041" length="0.157"/></geometry><material name="carbon"/>
    </visual>
    <collision>
      <origin xyz="0 0 0.0785" rpy="0 0 0"/><geometry><cylinder radius="0.041" length="0.157"/></geometry>
    </collision>
  </link>

  <joint name="j2n6s200_joint_1" type="continuous">
    <parent link="j2n6s200_link_base"/><child link="j2n6s200_link_1"/>
    <origin xyz="0 0 0.15675" rpy="0 3.14159265359 0"/>
    <axis xyz="0 0 1"/><limit velocity="0.628318531" effort="40"/>
  </joint>
  <link name="j2n6s200_link_1">
    <inertial>
      <origin xyz="0 -0.002 -0.0605" rpy="0 0 0"/><mass value="0.748"/>
      <inertia ixx="0.00191" iyy="0.00191" izz="0.000629" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.08" rpy="0 0 0"/><geometry><cylinder radius="0.041" length="0.16"/></geometry><material name="carbon"/>
    </visual>
    <collision>
      <origin xyz="0 0 -0.08" rpy="0 0 0"/><geometry><cylinder radius="0.041" length="0.16"/></geometry>
    </collision>
  </link>

  <joint name="j2n6s200_joint_2" type="revolute">
    <parent link="j2n6s200_link_1"/><child link="j2n6s200_link_2"/>
    <origin xyz="0 0.0016 -0.11875" rpy="-1.5707963268 0 3.14159265359"/>
    <axis xyz="0 0 1"/><limit lower="0.820304748" upper="5.462880559" velocity="0.628318531" effort="80"/>
  </joint>
  <link name="j2n6s200_link_2">
    <inertial>
      <origin xyz="0 -0.2065 -0.01" rpy="0 0 0"/><mass value="0.99"/>
      <inertia ixx="0.0201" iyy="0.000557" izz="0.0204" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 -0.205 -0.0215" rpy="0 0 0"/><geometry><box size="0.07 0.492 0.043"/></geometry><material name="carbon"/>
    </visual>
    <collision>
      <origin xyz="0 -0.205 -0.0215" rpy="0 0 0"/><geometry><box size="0.07 0.492 0.043"/></geometry>
    </collision>
  </link>

  <joint name="j2n6s200_joint_3" type="revolute">
    <parent link="j2n6s200_link_2"/><child link="j2n6s200_link_3"/>
    <origin xyz="0 -0.41 0" rpy="0 3.14159265359 0"/>
    <axis xyz="0 0 1"/><limit lower="0.331612558" upper="5.951572749" velocity="0.628318531" effort="40"/>
  </joint>
  <link name="j2n6s200_link_3">
    <inertial>
      <origin xyz="0 0.081 -0.0086" rpy="1.5708 0 0"/><mass value="0.676"/>
      <inertia ixx="0.00364" iyy="0.00364" izz="0.000346" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0.083 -0.011" rpy="1.5708 0 0"/><geometry><cylinder radius="0.032" length="0.248"/></geometry><material name="carbon"/>
    </visual>
    <collision>
      <origin xyz="0 0.083 -0.011" rpy="1.5708 0 0"/><geometry><cylinder radius="0.032" length="0.248"/></geometry>
    </collision>
  </link>

  <joint name="j2n6s200_joint_4" type="continuous">
    <parent link="j2n6s200_link_3"/><child link="j2n6s200_link_4"/>
    <origin xyz="0 0.2073 -0.0114" rpy="-1.5707963268 0 3.14159265359"/>
    <axis xyz="0 0 1"/><limit velocity="0.837758041" effort="20"/>
  </joint>
  <link name="j2n6s200_link_4">
    <inertial>
      <origin xyz="0 -0.037 -0.0642" rpy="-0.5236 0 0"/><mass value="0.426"/>
      <inertia ixx="0.000429" iyy="0.000429" izz="0.000218" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 -0.0185 -0.04" rpy="-0.5236 0 0"/><geometry><cylinder radius="0.032" length="0.095"/></geometry><material name="carbon"/>
    </visual>
    <collision>
      <origin xyz="0 -0.0185 -0.04" rpy="-0.5236 0 0"/><geometry><cylinder radius="0.032" length="0.095"/></geometry>
    </collision>
  </link>

  <joint name="j2n6s200_joint_5" type="continuous">
    <parent link="j2n6s200_link_4"/><child link="j2n6s200_link_5"/>
    <origin xyz="0 -0.03703 -0.06414" rpy="1.0471975512 0 3.14159265359"/>
    <axis xyz="0 0 1"/><limit velocity="0.837758041" effort="20"/>
  </joint>
  <link name="j2n6s200_link_5">
    <inertial>
      <origin xyz="0 -0.037 -0.0642" rpy="-0.5236 0 0"/><mass value="0.426"/>
      <inertia ixx="0.000429" iyy="0.000429" izz="0.000218" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 -0.0185 -0.04" rpy="-0.5236 0 0"/><geometry><cylinder radius="0.032" length="0.095"/></geometry><material name="carbon"/>
    </visual>
    <collision>
      <origin xyz="0 -0.0185 -0.04" rpy="-0.5236 0 0"/><geometry><cylinder radius="0.032" length="0.095"/></geometry>
    </collision>
  </link>

  <joint name="j2n6s200_joint_6" type="continuous">
    <parent link="j2n6s200_link_5"/><child link="j2n6s200_link_6"/>
    <origin xyz="0 -0.03703 -0.06414" rpy="1.0471975512 0 3.14159265359"/>
    <axis xyz="0 0 1"/><limit velocity="0.837758041" effort="20"/>
  </joint>
  <link name="j2n6s200_link_6">
    <inertial>
      <origin xyz="0 0 -0.06" rpy="0 0 0"/><mass value="0.78"/>
      <inertia ixx="0.00146" iyy="0.0012" izz="0.000793" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0 0 -0.06" rpy="0 0 0"/><geometry><box size="0.064 0.09 0.12"/></geometry><material name="carbon"/>
    </visual>
    <collision>
      <origin xyz="0 0 -0.06" rpy="0 0 0"/><geometry><box size="0.064 0.09 0.12"/></geometry>
    </collision>
  </link>

  <joint name="j2n6s200_joint_end_effector" type="fixed">
    <parent link="j2n6s200_link_6"/><child link="j2n6s200_end_effector"/>
    <origin xyz="0 0 -0.16" rpy="3.14159265359 0 1.5707963268"/>
  </joint>
  <link name="j2n6s200_end_effector"/>

  <joint name="j2n6s200_joint_finger_1" type="revolute">
    <parent link="j2n6s200_link_6"/><child link="j2n6s200_link_finger_1"/>
    <origin xyz="-0.0025 0.03095 -0.11482" rpy="-1.570796327 0.649262481664 1.5707963268"/>
    <axis xyz="0 0 1"/><limit lower="0.0" upper="1.51" velocity="1.0" effort="2"/>
  </joint>
  <link name="j2n6s200_link_finger_1">
    <inertial>
      <origin xyz="0.022 0 0" rpy="0 0 0"/><mass value="0.01"/>
      <inertia ixx="7.37e-07" iyy="3.21e-06" izz="3.14e-06" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0.022 -0.008 0" rpy="0 0 0"/><geometry><box size="0.058 0.02 0.022"/></geometry><material name="finger"/>
    </visual>
    <collision>
      <origin xyz="0.022 -0.008 0" rpy="0 0 0"/><geometry><box size="0.058 0.02 0.022"/></geometry>
    </collision>
  </link>

  <joint name="j2n6s200_joint_finger_tip_1" type="revolute">
    <parent link="j2n6s200_link_finger_1"/><child link="j2n6s200_link_finger_tip_1"/>
    <origin xyz="0.044 -0.003 0" rpy="0 0 0"/>
    <axis xyz="0 0 1"/><limit lower="0.0" upper="2.0" velocity="1.0" effort="2"/>
  </joint>
  <link name="j2n6s200_link_finger_tip_1">
    <inertial>
      <origin xyz="0.022 0 0" rpy="0 0 0"/><mass value="0.01"/>
      <inertia ixx="5.67e-07" iyy="2.74e-06" izz="2.5e-06" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0.0175 -0.004 0" rpy="0 0 0"/><geometry><box size="0.053 0.014 0.022"/></geometry><material name="finger"/>
    </visual>
    <collision>
      <origin xyz="0.0175 -0.004 0" rpy="0 0 0"/><geometry><box size="0.053 0.014 0.022"/></geometry>
    </collision>
  </link>

  <joint name="j2n6s200_joint_finger_2" type="revolute">
    <parent link="j2n6s200_link_6"/><child link="j2n6s200_link_finger_2"/>
    <origin xyz="-0.0025 -0.03095 -0.11482" rpy="-1.570796327 0.649262481664 -1.5707963268"/>
    <axis xyz="0 0 1"/><limit lower="0.0" upper="1.51" velocity="1.0" effort="2"/>
  </joint>
  <link name="j2n6s200_link_finger_2">
    <inertial>
      <origin xyz="0.022 0 0" rpy="0 0 0"/><mass value="0.01"/>
      <inertia ixx="7.37e-07" iyy="3.21e-06" izz="3.14e-06" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0.022 -0.008 0" rpy="0 0 0"/><geometry><box size="0.058 0.02 0.022"/></geometry><material name="finger"/>
    </visual>
    <collision>
      <origin xyz="0.022 -0.008 0" rpy="0 0 0"/><geometry><box size="0.058 0.02 0.022"/></geometry>
    </collision>
  </link>

  <joint name="j2n6s200_joint_finger_tip_2" type="revolute">
    <parent link="j2n6s200_link_finger_2"/><child link="j2n6s200_link_finger_tip_2"/>
    <origin xyz="0.044 -0.003 0" rpy="0 0 0"/>
    <axis xyz="0 0 1"/><limit lower="0.0" upper="2.0" velocity="1.0" effort="2"/>
  </joint>
  <link name="j2n6s200_link_finger_tip_2">
    <inertial>
      <origin xyz="0.022 0 0" rpy="0 0 0"/><mass value="0.01"/>
      <inertia ixx="5.67e-07" iyy="2.74e-06" izz="2.5e-06" ixy="0" ixz="0" iyz="0"/>
    </inertial>
    <visual>
      <origin xyz="0.0175 -0.004 0" rpy="0 0 0"/><geometry><box size="0.053 0.014 0.022"/></geometry><material name="finger"/>
    </visual>
    <collision>
      <origin xyz="0.0175 -0.004 0" rpy="0 0 0"/><geometry><box size="0.053 0.014 0.022"/></geometry>
    </collision>
  </link>
</robot>
